//! Times against loss, as SVG.

use std::fmt::{self, Write};

const PANEL_WIDTH: f64 = 400.0;
const HEIGHT: f64 = 370.0;
/// The edges of the area inside a panel's axes.
const LEFT: f64 = 66.0;
const RIGHT: f64 = PANEL_WIDTH - 20.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = 270.0;
/// Colour and dashes. The colours stay apart for colour-blind readers.
const STYLES: [(&str, &str); 5] = [
    ("#333333", "none"),
    ("#0072b2", "none"),
    ("#009e73", "none"),
    ("#cc79a7", "6 4"),
    ("#e69f00", "6 4"),
];

pub(super) struct Panel {
    pub(super) title: &'static str,
    pub(super) lines: Vec<Line>,
}

pub(super) struct Line {
    pub(super) name: &'static str,
    /// Percent and milliseconds.
    pub(super) points: Vec<(f64, f64)>,
}

/// The panels side by side, with one logarithmic scale and the first one's legend.
pub(super) fn draw(panels: &[Panel]) -> String {
    let mut svg = String::new();
    write_plot(&mut svg, panels).expect("a string has room");
    svg
}

struct Scale {
    most_loss: f64,
    /// Powers of ten, in milliseconds.
    lowest: i32,
    highest: i32,
}

impl Scale {
    fn holding(panels: &[Panel]) -> Self {
        let mut scale = Self { most_loss: 1.0, lowest: 0, highest: 1 };
        for (loss, time) in panels.iter().flat_map(|it| &it.lines).flat_map(|it| &it.points) {
            scale.most_loss = scale.most_loss.max(*loss);
            scale.highest = scale.highest.max(time.log10().ceil() as i32);
        }
        scale
    }

    fn x(&self, loss: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * loss / self.most_loss
    }

    fn y(&self, millis: f64) -> f64 {
        let decades = (millis.log10() - f64::from(self.lowest)).max(0.0);
        BOTTOM - (BOTTOM - TOP) * decades / f64::from(self.highest - self.lowest)
    }
}

fn write_plot(svg: &mut String, panels: &[Panel]) -> fmt::Result {
    let (scale, width) = (Scale::holding(panels), PANEL_WIDTH * panels.len() as f64);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12">
<title>Connect time against packet loss, in the emulated lab</title>
<rect width="100%" height="100%" fill="white"/>"#
    )?;
    for (place, panel) in panels.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({})">"#, PANEL_WIDTH * place as f64)?;
        write_panel(svg, panel, &scale)?;
        writeln!(svg, "</g>")?;
    }
    for (place, (line, style)) in panels[0].lines.iter().zip(STYLES).enumerate() {
        let (x, y) = (LEFT + 240.0 * (place % 3) as f64, BOTTOM + 62.0 + 20.0 * (place / 3) as f64);
        write_stroke(svg, &[(x, y), (x + 26.0, y)], style)?;
        write_text(svg, (x + 32.0, y + 4.0), "start", line.name)?;
    }
    writeln!(svg, "</svg>")
}

fn write_panel(svg: &mut String, panel: &Panel, scale: &Scale) -> fmt::Result {
    let middle = (LEFT + RIGHT) / 2.0;
    writeln!(svg, r#"<g font-weight="bold">"#)?;
    write_text(svg, (middle, TOP - 14.0), "middle", panel.title)?;
    writeln!(svg, "</g>")?;
    write_text(svg, (middle, BOTTOM + 36.0), "middle", "Packets lost each way")?;
    for millis in (scale.lowest..=scale.highest).map(|power| 10f64.powi(power)) {
        let y = scale.y(millis);
        writeln!(svg, r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##)?;
        let label =
            if millis < 1e3 { format!("{millis} ms") } else { format!("{} s", millis / 1e3) };
        write_text(svg, (LEFT - 8.0, y + 4.0), "end", &label)?;
    }
    for &(loss, _) in &panel.lines[0].points {
        write_text(svg, (scale.x(loss), BOTTOM + 18.0), "middle", &format!("{loss}%"))?;
    }
    for (line, style @ (colour, _)) in panel.lines.iter().zip(STYLES) {
        let points = line.points.iter().map(|&(loss, time)| (scale.x(loss), scale.y(time)));
        let points: Vec<_> = points.collect();
        write_stroke(svg, &points, style)?;
        for (x, y) in points {
            writeln!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)?;
        }
    }
    Ok(())
}

fn write_stroke(svg: &mut String, points: &[(f64, f64)], style: (&str, &str)) -> fmt::Result {
    let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    let (points, (colour, dashes)) = (points.join(" "), style);
    writeln!(
        svg,
        r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>"#
    )
}

fn write_text(svg: &mut String, (x, y): (f64, f64), anchor: &str, text: &str) -> fmt::Result {
    writeln!(svg, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}
