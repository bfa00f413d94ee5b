//! The words by which servers' errors are recognised. All are in lower case.

/// How servers say that a request does not fit. Few have a code for it.
pub const OVERFLOW: &[&str] = &[
    "context_length_exceeded",              // OpenAI
    "maximum context length",               // OpenAI, vLLM, OpenRouter, Mistral, DeepSeek
    "exceeds the context window",           // OpenAI
    "input tokens exceed",                  // OpenAI
    "exceed_context_size",                  // llama.cpp
    "exceeds the available context size",   // llama.cpp
    "context size has been exceeded",       // llama.cpp
    "maximum model length",                 // vLLM
    "model's context length",               // vLLM, SGLang
    "prompt is too long",                   // Anthropic
    "exceed context limit",                 // Anthropic
    "input is too long",                    // Bedrock
    "exceeds the maximum number of tokens", // Gemini
    "exceeds the context length",           // Ollama
    "prompt too long",                      // Ollama
    "greater than the context length",      // LM Studio
    "maximum prompt length",                // xAI
    "reduce the length of the messages",    // Groq
    "exceeded model token limit",           // Moonshot
    "maximum allowed input length",         // OpenRouter
    "context window exceeds limit",         // MiniMax
    "prompt token count of",                // Copilot
    "range of input length should be",      // Alibaba
    "model_context_window_exceeded",        // Z.ai
    "context length exceeded",
    "context window exceeded",
];

/// How servers say that a request has too many images, or images that are too large for their
/// number.
pub const TOO_MUCH_MEDIA: &[&str] = &[
    "too much media",           // Anthropic
    "many-image requests",      // Anthropic
    "too many images",          // Anthropic, Cloudflare
    "image(s) may be provided", // vLLM
];

/// How servers refuse one image or file, or any. They share no status for it.
pub const BAD_MEDIA: &[&str] = &[
    "image.source",               // Anthropic
    "could not process image",    // Anthropic
    "image_url",                  // OpenAI, DeepSeek
    "invalid_image",              // OpenAI
    "image_parse_error",          // OpenAI
    "image input",                // llama.cpp, OpenRouter
    "failed to load image",       // llama.cpp
    "not a multimodal model",     // vLLM
    "audio input",                // llama.cpp, OpenRouter
    "input audio",                // OpenRouter
    "unsupported content[].type", // llama.cpp
    "pdf.source",                 // Anthropic
    "document.source",            // Anthropic
    "the pdf specified",          // Anthropic
    "invalid_base64_image",       // OpenAI
    "image_too_",                 // OpenAI
    "image_file_",                // OpenAI
    "unsupported_image",          // OpenAI
    "image_content_policy",       // OpenAI
    "valid image",                // OpenAI
    "file_data",                  // OpenAI
    "invalid_file",               // OpenAI
    "input_audio",                // OpenAI
    "input_file",                 // llama.cpp
    "process input image",        // Gemini
];

/// How servers refuse reasoning that they did not sign, or that has changed since.
pub const BAD_SEAL: &[&str] = &[
    "in `thinking` block",              // Anthropic
    "in thinking block",                // Anthropic
    "redacted_thinking",                // Anthropic
    "thinking.signature",               // Anthropic
    "thought signature",                // Gemini
    "invalid_encrypted_content",        // OpenAI
    "the encrypted content",            // OpenAI
    "of type 'reasoning' was provided", // OpenAI
    "item with id 'rs_",                // OpenAI
];

/// How OpenAI refuses more than 128 tools.
pub const TOO_MANY_TOOLS: &[&str] = &["'tools': array too long"];

/// The status that each type of error stands for, for one that comes in mid-stream.
pub const STATUS_OF_ERROR_TYPE: &[(&str, u16)] = &[
    ("invalid_request_error", 400),
    ("authentication_error", 401),
    ("billing_error", 402),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("request_too_large", 413),
    ("rate_limit_error", 429),
    ("rate_limit_exceeded", 429),
    ("invalid_prompt", 400),
    ("invalid_encrypted_content", 400),
    ("data_residency_mismatch", 400),
];

/// How servers say that the account's quota or credit is spent, often with the status of a rate
/// limit.
pub const BILLING: &[&str] = &[
    "insufficient_quota",
    "exceeded your current quota",
    "billing_hard_limit",
    "billing_not_active",
    "spend_limit",
    "usage_limit_exceeded",
    "api usage limits",
    "credit_balance_exhausted",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "insufficient_balance",
    "insufficient funds",
    "balance is too low",
    "out of credits",
    "used all available credits",
    "spending limit",
    "billing_error",
    "billing hard limit",
];

/// How servers refuse a JSON Schema, whether a tool's or the answer's.
pub const BAD_SCHEMA: &[&str] = &[
    "invalid schema for function",        // OpenAI, DeepSeek
    "invalid_function_parameters",        // OpenAI
    "input_schema",                       // Anthropic
    "function_declarations",              // Gemini
    "functiondeclaration",                // Gemini
    "json schema conversion failed",      // llama.cpp
    "failed to parse grammar",            // llama.cpp
    "unrecognized schema",                // llama.cpp
    "features not supported by xgrammar", // vLLM
    "failed to transform json schema",    // vLLM
    "invalid grammar specification",      // vLLM
    "function.parameters",
    "invalid tool schema",
    "invalid json schema for tool",
];

/// How servers refuse the answer's schema, or any.
pub const BAD_OUTPUT_FORMAT: &[&str] = &[
    "response_format",              // OpenAI, DeepSeek
    "text.format",                  // OpenAI
    "output_config.format",         // Anthropic
    "output_format",                // Anthropic
    "output format",                // Anthropic
    "response mime type",           // Gemini
    "response_schema",              // Gemini
    "json mode cannot be combined", // Groq
];

/// How servers refuse all tools, so that leaving one out would not help.
pub const NO_TOOLS: &[&str] = &[
    "does not support tools",          // Ollama
    "requires --jinja",                // llama.cpp
    "--enable-auto-tool-choice",       // vLLM
    "that support tool use",           // OpenRouter
    "function calling is not enabled", // Gemini
    "tools are not supported",
    "tools is not supported",
    "tool use is not supported",
    "tool calling is not supported",
];

/// How OpenAI says that a model takes tools only through the Responses API.
pub const NEEDS_RESPONSES: &[&str] =
    &["function tools with reasoning", "use /v1/responses", "only supported in v1/responses"];

/// How providers decline a request for what it says.
pub const POLICY: &[&str] = &[
    "content_filter",                // Azure
    "responsibleaipolicyviolation",  // Azure
    "content management policy",     // Azure
    "content_policy_violation",      // OpenAI
    "our safety system",             // OpenAI
    "violating our usage policy",    // OpenAI
    "bio_policy",                    // OpenAI
    "misalignment_policy_violation", // OpenAI
    "content filtering policy",      // Anthropic
];
