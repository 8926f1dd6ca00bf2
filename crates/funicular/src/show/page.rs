//! Laying text out for a terminal or a pipe. Nothing depends on colour.

use std::io::Write;

use console::{Style, Term, measure_text_width, pad_str};
use funicular_core::text;

/// Lines longer than this are hard to read, however wide the terminal.
const WIDEST: usize = 110;

#[must_use]
pub struct Page {
    terminal: Term,
    style: Style,
    /// In a pipe nothing is wrapped, so that every message can be found with grep.
    width: usize,
    text: String,
}

impl Page {
    pub fn stdout() -> Self {
        Self::on(Term::stdout(), Style::new().for_stdout())
    }

    pub fn stderr() -> Self {
        Self::on(Term::stderr(), Style::new().for_stderr())
    }

    fn on(terminal: Term, style: Style) -> Self {
        let width =
            terminal.size_checked().map_or(usize::MAX, |(_, columns)| WIDEST.min(columns.into()));
        Self { terminal, style, width, text: String::new() }
    }

    /// A plain style, which has colour only where this page's stream allows it.
    pub fn style(&self) -> Style {
        self.style.clone()
    }

    /// `label`, then `body`, wrapped so that it hangs beside the label. A `quoted command` is never
    /// broken, so that it can be pasted.
    pub fn line(mut self, label: &str, body: &str) -> Self {
        let indent = measure_text_width(label);
        let (mut column, mut in_command) = (indent, false);
        self.text.push_str(label);
        let is_break = |c: char| {
            in_command ^= c == '`';
            c == ' ' && !in_command
        };
        for (index, word) in body.split(is_break).enumerate() {
            let length = measure_text_width(word);
            if index > 0 && column + 1 + length > self.width {
                self.text.extend(["\n", &" ".repeat(indent)]);
                column = indent;
            } else if index > 0 {
                self.text.push(' ');
                column += 1;
            }
            self.text.push_str(word);
            column += length;
        }
        self.text.push('\n');
        self
    }

    /// A line that is shown as it is.
    pub fn verbatim(mut self, line: &str) -> Self {
        self.text.extend([line.trim_end(), "\n"]);
        self
    }

    pub fn gap(self) -> Self {
        self.verbatim("")
    }

    pub fn close_gap(mut self) -> Self {
        if self.text.ends_with("\n\n") {
            self.text.pop();
        }
        self
    }

    /// An empty cell shows as a dash, so that columns can be split on spaces.
    pub fn table(mut self, heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Self {
        let cell = |cell: String| if cell.is_empty() { "-".to_owned() } else { text::scrub(&cell) };
        let mut lines = vec![
            heads
                .iter()
                .map(|head| self.style().dim().apply_to(head).to_string())
                .collect::<Vec<_>>(),
        ];
        lines.extend(rows.map(|row| row.into_iter().map(cell).collect()));
        let width = |column: usize| {
            lines.iter().map(|line| measure_text_width(&line[column])).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..heads.len()).map(width).collect();
        for line in &lines {
            let cells: Vec<_> =
                line.iter().zip(&widths).map(|(cell, &width)| pad(cell, width)).collect();
            self = self.verbatim(&cells.join("  "));
        }
        self
    }

    pub fn print(mut self) {
        let _ = self.terminal.write_all(self.text.as_bytes());
    }

    pub fn prompt(mut self, question: &str) {
        self.text = self.style().bold().apply_to(question).to_string();
        self.print();
    }

    #[cfg(test)]
    pub fn of_width(width: usize) -> Self {
        Self { width, style: Style::new().force_styling(false), ..Self::stdout() }
    }

    #[cfg(test)]
    pub fn text(self) -> String {
        self.text
    }
}

pub fn pad(text: &str, width: usize) -> String {
    pad_str(text, width, console::Alignment::Left, None).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wraps_beside_the_label_but_never_inside_a_command() {
        let page =
            Page::of_width(24).line("  fix: ", "Move it out with `mv /a/b /c` and try again.");
        assert_eq!(
            page.text(),
            "  fix: Move it out with\n       `mv /a/b /c` and\n       try again.\n"
        );
    }

    #[test]
    fn a_table_lines_up_and_defuses_its_cells() {
        let rows = [vec!["a\x1b[2J".into(), String::new()], vec!["b".into(), "x".into()]];
        let page = Page::of_width(80).table(&["HOST", "NOTE"], rows.into_iter());
        assert_eq!(page.text(), "HOST   NOTE\na\u{fffd}[2J  -\nb      x\n");
    }
}
