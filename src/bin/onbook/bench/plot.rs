//! SVG plots: times by percentile for each case, and each sampled series over time.

use std::{fs, path::Path};

use plotters::prelude::*;

use super::{
    error::BenchResult,
    report::{BenchReport, CaseReport},
};

const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(60, 60, 60),
];

struct Plot<'a> {
    title: String,
    x: &'a str,
    y: &'a str,
    tick: fn(&f64) -> String,
    lines: Vec<(&'a str, Vec<(f64, f64)>)>,
}

pub fn write(report: &BenchReport, folder: &Path) -> BenchResult {
    fs::create_dir_all(folder)?;
    for CaseReport { case, setting, measurements, .. } in &report.cases {
        let title = || format!("{case}: {setting}");
        // The axis counts nines, which gives the tail as much room as the median.
        let nines = |&(percentile, ms): &(f64, f64)| (2.0 - (100.0 - percentile).log10(), ms);
        let tick = |nines: &f64| format!("{:.2}", 100.0 - 10f64.powf(2.0 - nines));
        let lines = measurements.timings.iter();
        let lines =
            lines.map(|timing| (timing.name.as_str(), timing.curve.iter().map(nines).collect()));
        let plot = Plot { title: title(), x: "percentile", y: "ms", tick, lines: lines.collect() };
        plot.draw(&folder.join(format!("{case}.svg")))?;

        for (name, points) in &measurements.series {
            let tick = |x: &f64| format!("{x:.1}");
            let lines = vec![(&**name, points.clone())];
            let word = name.split([' ', ',']).next().unwrap_or_default().to_lowercase();
            let plot = Plot { title: title(), x: "seconds", y: name, tick, lines };
            plot.draw(&folder.join(format!("{case}-{word}.svg")))?;
        }
    }
    Ok(())
}

impl Plot<'_> {
    fn draw(self, path: &Path) -> BenchResult {
        let points = self.lines.iter().flat_map(|(_, points)| points).copied();
        let Some((right, top)) = points.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1))) else {
            return Ok(());
        };
        let canvas = SVGBackend::new(path, (800, 420)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&canvas)
            .caption(self.title, ("sans-serif", 18))
            .margin(20)
            .x_label_area_size(40)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..right.max(1e-3), 0.0..top.max(1e-3) * 1.3)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(self.x).y_desc(self.y).x_labels(6).x_label_formatter(&self.tick);
        mesh.max_light_lines(0).draw()?;
        for ((name, points), colour) in self.lines.into_iter().zip(COLOURS.iter().cycle()) {
            let style = colour.stroke_width(2);
            let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style);
            chart.draw_series(LineSeries::new(points, style))?.label(name).legend(key);
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE).draw()?;
        Ok(canvas.present()?)
    }
}
