//! A fleet as a table, whose cells stay text in a spreadsheet.

use funicular_core::text;
use funicular_fleet::Record;

use super::Report;

const HEADS: &str = "name,state,version,target,wave,began,ended,seconds,labels,causes,keys,note";

pub fn of(report: &Report) -> String {
    let row = |it: &Record| {
        let joined = |parts: Vec<String>| cell(&parts.join(" "));
        [
            cell(&it.name),
            it.state.word().to_owned(),
            own(it.version),
            own(it.target),
            own(it.wave),
            own(it.began.map(|it| it.strftime("%FT%TZ"))),
            own(it.ended.map(|it| it.strftime("%FT%TZ"))),
            own(it.seconds()),
            joined(it.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()),
            joined(it.causes.iter().map(|it| it.id.clone()).collect()),
            joined(it.causes.iter().map(|it| it.key.clone()).collect()),
            cell(&report.note(it)),
        ]
        .join(",")
    };
    text::lines(std::iter::once(HEADS.to_owned()).chain(report.records.iter().map(row)))
}

/// A value whose form is ours.
fn own(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

/// An apostrophe keeps a spreadsheet from running it as a formula, or reading it as a number or a date.
fn cell(content: &str) -> String {
    let content = text::scrub(content);
    let start = content.trim_start();
    let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_figure =
        !start.is_empty() && start.chars().all(|c| c.is_ascii_digit() || "eE.,:/-% ".contains(c));
    let guard = if is_formula || is_figure { "'" } else { "" };
    // Where the separator is a semicolon, what follows one can begin a cell of its own.
    let content = ["=", "+", "-", "@"]
        .iter()
        .fold(content, |it, sign| it.replace(&format!(";{sign}"), &format!(";'{sign}")));
    format!("\"{guard}{}\"", content.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_a_number_or_a_new_row() {
        for (content, written) in [
            ("sno1", r#""sno1""#),
            (r#"=HYPERLINK("x")"#, r#""'=HYPERLINK(""x"")""#),
            ("\t@SUM(1)", r#""' @SUM(1)""#),
            ("00423", r#""'00423""#),
            ("1e500000", r#""'1e500000""#),
            ("a;=1+1", r#""a;'=1+1""#),
            ("a,b\r\n=c", r#""a,b  =c""#),
        ] {
            assert_eq!(cell(content), written);
        }
    }
}
