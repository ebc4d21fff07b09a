//! The page that lists every command, from the same declarations as `--help`.

use clap::{Arg, Command};

use super::table;

pub fn page(mut root: Command) -> String {
    root = root.name("deuteron").disable_help_subcommand(true);
    root.build();
    let introduction = "This page lists every command with its arguments, as `--help` does.";
    format!("# Commands\n\n{introduction}\n{}", root.get_subcommands().map(sections).collect::<String>())
}

/// A command, and then its subcommands.
fn sections(command: &Command) -> String {
    let name = command.get_bin_name().unwrap_or_default();
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let level = "#".repeat(name.split(' ').count());
    let mut text = format!("\n{level} `{name}`\n\n{}\n", sentence(&about));
    if command.has_subcommands() {
        return text + &command.get_subcommands().map(sections).collect::<String>();
    }
    let usage = command.clone().render_usage().to_string();
    text += &format!("\n```\n{}\n```\n", usage.trim_start_matches("Usage: "));
    let shown =
        Vec::from_iter(command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help"));
    if !shown.is_empty() {
        text += &format!("\n{}", table(&["Argument", "Meaning"], shown.into_iter().map(row)));
    }
    text
}

fn row(argument: &Arg) -> Vec<String> {
    let quoted = |values: Vec<String>| Vec::from_iter(values.iter().map(|it| format!("`{it}`"))).join(", ");
    let help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    let mut sentences = Vec::from_iter(help.split("\n\n").filter(|it| !it.is_empty()).map(sentence));
    let mut add = |label: &str, values: Vec<String>| {
        sentences.extend((!values.is_empty()).then(|| format!("{label} {}.", quoted(values))));
    };
    if argument.get_action().takes_values() {
        add(
            "The choices are",
            argument.get_possible_values().iter().map(|it| it.get_name().into()).collect(),
        );
        add(
            "The default is",
            argument.get_default_values().iter().map(|it| it.display().to_string()).collect(),
        );
    }
    add("It can also be set by", Vec::from_iter(argument.get_env().map(|it| it.display().to_string())));
    add(
        "Another spelling is",
        argument.get_visible_aliases().iter().flatten().map(|it| format!("--{it}")).collect(),
    );
    vec![format!("`{argument}`"), sentences.join(" ")]
}

/// Help texts have no final stop, and give defaults in brackets.
fn sentence(help: &str) -> String {
    let help = help.replace('\n', " ").replace('*', "\\*").replace('<', "\\<");
    match help.strip_suffix(']').and_then(|it| it.rsplit_once("[default: ")) {
        Some(("", default)) => format!("The default is {default}."),
        Some((text, default)) => format!("{}. The default is {default}.", text.trim_end()),
        None => format!("{}.", help.trim_end_matches('.')),
    }
}
