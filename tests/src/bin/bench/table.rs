//! Output as Markdown, to be pasted into the docs.

use std::fmt;

/// A table whose columns line up in a terminal too. It prints with a blank line after it.
pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    pub(crate) fn new(headings: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self(Vec::new());
        table.row(headings);
        table
    }

    /// Cells that are left out at the end stay empty.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.0.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self.0.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).fold(1, usize::max)
        };
        let widths: Vec<usize> = (0..self.0[0].len()).map(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        for row in [&self.0[0], &rule].into_iter().chain(&self.0[1..]) {
            for (column, &width) in widths.iter().enumerate() {
                write!(f, "| {:width$} ", row.get(column).map_or("", String::as_str))?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// A measured value, to about three digits: `0.96`, `11.2`, `4,620`.
pub(crate) fn number(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        99.95..f64::INFINITY => count(value.round() as u64),
        9.995.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

/// A whole number, with commas.
pub(crate) fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_about_three_digits() {
        let printed = [0.0, 0.964, 9.999, 11.24, 99.96, 1_004_620.4].map(number);
        assert_eq!(printed, ["0", "0.96", "10.0", "11.2", "100", "1,004,620"]);
    }

    #[test]
    fn short_rows_are_filled() {
        let mut table = Table::new(["Time", "Ratio"]);
        table.row(["120 µs"]);
        assert_eq!(
            table.to_string(),
            "| Time   | Ratio |\n| ------ | ----- |\n| 120 µs |       |\n"
        );
    }
}
