//! Every run's outcome, and the Markdown tables that sum them up.

use std::fmt::Write;

use serde::{Serialize, Serializer};

use super::deliveries::DeliveryCounts;
use super::goals::{Bound, GOALS, Goal};
use super::rows::Row;
use super::target::Target;
use crate::flags::flag_value;

#[derive(Serialize)]
pub struct Outcome {
    pub row: &'static str,
    pub target: Target,
    /// Why the run does not count.
    pub failure: Option<String>,
    #[serde(flatten)]
    pub counts: DeliveryCounts,
    pub generator_was_the_limit: bool,
    #[serde(serialize_with = "as_map")]
    pub figures: Vec<(String, f64)>,
    /// The server's last lines.
    pub log: Vec<String>,
}

fn as_map<S: Serializer>(figures: &[(String, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(figures.iter().map(|(name, value)| (name, value)))
}

struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Spread {
    fn text(&self) -> String {
        let [median, min, max] = [self.median, self.min, self.max].map(number);
        if self.min == self.max { median } else { format!("{median} ({min} to {max})") }
    }
}

/// Over the runs that count.
fn spread(outcomes: &[Outcome], (row, target, figure): (&str, Target, &str)) -> Option<Spread> {
    let runs = outcomes.iter().filter(|run| run.row == row && run.target == target && run.failure.is_none());
    let figures = runs.flat_map(|run| &run.figures).filter(|(name, _)| name == figure);
    let mut values: Vec<_> = figures.map(|(_, value)| *value).collect();
    values.sort_by(f64::total_cmp);
    let (min, max) = (*values.first()?, *values.last()?);
    Some(Spread { median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), min, max })
}

pub fn row_table(row: &Row, targets: &[Target], outcomes: &[Outcome]) -> String {
    let runs = || outcomes.iter().filter(|run| run.row == row.name);
    let mut figures = Vec::new();
    for (name, _) in runs().flat_map(|run| &run.figures) {
        if !figures.contains(&name) {
            figures.push(name);
        }
    }
    let mut text = format!("### `{}`: {}\n\n", row.name, row.title);
    let mut line = |first: &str, cell: &dyn Fn(Target) -> String| {
        let cells: Vec<_> = targets.iter().map(|&target| cell(target)).collect();
        let _ = writeln!(text, "| {first} | {} |", cells.join(" | "));
    };
    line("", &|target| flag_value(&target));
    line("---", &|_| "---".into());
    for figure in figures {
        line(figure, &|target| match spread(outcomes, (row.name, target, figure)) {
            None => String::new(),
            Some(spread) if figure.ends_with('%') => number(spread.median),
            Some(spread) => spread.text(),
        });
    }
    line("deliveries lost", &|target| {
        let all_counts = || runs().filter(|run| run.target == target).map(|run| run.counts);
        let (lost, owed) =
            all_counts().fold((0, 0), |(lost, owed), counts| (lost + counts.lost, owed + counts.owed));
        format!("{lost} of {owed}")
    });
    text.push('\n');

    for &target in targets {
        let (name, own) = (flag_value(&target), || runs().filter(|run| run.target == target));
        for failure in own().filter_map(|run| run.failure.as_ref()) {
            let _ = writeln!(text, "- A run of {name} **failed** and is left out: {failure}");
        }
        let limited = own().filter(|run| run.generator_was_the_limit).count();
        if limited > 0 {
            let _ = writeln!(
                text,
                "- {name} may be faster than shown: in {limited} of {} runs the core of the generator and Redis was full.",
                own().count()
            );
        }
    }
    text.trim_end().to_owned() + "\n\n"
}

/// Empty if no goal has both of its figures.
pub fn goal_table(outcomes: &[Outcome]) -> String {
    let lines: String = GOALS.iter().filter_map(|goal| goal_line(goal, outcomes)).collect();
    if lines.is_empty() {
        return lines;
    }
    let head = "| row | figure | Segue | against | ratio | goal | |\n";
    format!("### Ratios of medians\n\n{head}{}|\n{lines}", "| --- ".repeat(7))
}

fn goal_line(goal: &Goal, outcomes: &[Outcome]) -> Option<String> {
    let Goal { ours: (row, target, figure), against, bound } = *goal;
    let ours = spread(outcomes, goal.ours)?.median;
    let (compared, against_and_ratio) = match against {
        None => (ours, " | ".to_owned()),
        Some(against) => {
            let theirs = spread(outcomes, against)?.median;
            let other = match against {
                (_, peer, _) if peer != target => flag_value(&peer),
                (other_row, ..) if other_row != row => format!("`{other_row}`"),
                (.., earlier) => earlier.to_owned(),
            };
            (ours / theirs, format!("{other}: {} | {}", number(theirs), number(ours / theirs)))
        }
    };
    let verdict = |is_met| if is_met { "met" } else { "**missed**" };
    let (aim, verdict) = match bound {
        Bound::AtLeast(min) => (format!("at least {}", number(min)), verdict(compared >= min)),
        Bound::AtMost(max) => (format!("at most {}", number(max)), verdict(compared <= max)),
        Bound::About(aim) => (format!("about {}", number(aim)), ""),
    };
    let ours = format!("{}: {}", flag_value(&target), number(ours));
    Some(format!("| `{row}` | {figure} | {ours} | {against_and_ratio} | {aim} | {verdict} |\n"))
}

/// Every figure of Segue beside the baseline's. Empty if there was no baseline.
pub fn baseline_table(outcomes: &[Outcome]) -> String {
    let mut figures = Vec::new();
    for run in outcomes.iter().filter(|run| run.target == Target::Baseline) {
        // A share of a core is neither better nor worse for being higher.
        for (figure, _) in run.figures.iter().filter(|(figure, _)| !figure.ends_with('%')) {
            if !figures.contains(&(run.row, figure)) {
                figures.push((run.row, figure));
            }
        }
    }
    let line = |(row, figure): (&str, &String)| {
        let before = spread(outcomes, (row, Target::Baseline, figure))?;
        let after = spread(outcomes, (row, Target::Segue, figure))?;
        let (ratio, change) = (number(after.median / before.median), change(figure, &before, &after));
        Some(format!("| `{row}` | {figure} | {} | {} | {ratio} | {change} |\n", before.text(), after.text()))
    };
    let lines: String = figures.into_iter().filter_map(line).collect();
    if lines.is_empty() {
        return lines;
    }
    let head = "| row | figure | baseline | Segue | ratio | |\n";
    format!("### Beside the baseline\n\n{head}{}|\n{lines}", "| --- ".repeat(6))
}

/// Where the new median lies against the range of the baseline's runs.
fn change(figure: &str, before: &Spread, after: &Spread) -> &'static str {
    let more_is_better = figure.ends_with(" a second");
    if (before.min..=before.max).contains(&after.median) {
        "within the spread"
    } else if (after.median > before.max) == more_is_better {
        "better"
    } else {
        "**worse**"
    }
}

/// About three significant digits.
fn number(value: f64) -> String {
    match value.abs() {
        1e6.. => format!("{:.2} M", value / 1e6),
        1e4.. => format!("{:.1} k", value / 1e3),
        size if size >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_rate_and_a_higher_cost_are_worse_only_outside_the_spread() {
        let before = Spread { median: 10.0, min: 8.0, max: 12.0 };
        let changes =
            |figure| [7.0, 11.0, 13.0].map(|median| change(figure, &before, &Spread { median, ..before }));
        assert_eq!(changes("deliveries a second"), ["**worse**", "within the spread", "better"]);
        assert_eq!(changes("server µs per delivery"), ["better", "within the spread", "**worse**"]);
    }
}
