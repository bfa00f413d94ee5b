//! The error type of the benchmarks, whose errors are only ever printed.

pub type BenchError = Box<dyn std::error::Error + Send + Sync>;
pub type BenchResult<T = ()> = Result<T, BenchError>;
