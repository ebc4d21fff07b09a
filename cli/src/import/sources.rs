//! The flags that name the endpoints of services other than Neutron. Features declare them.

use clap::{Arg, ArgMatches, Command, value_parser};
use reqwest::Url;

use crate::feature::ImportSource;
use crate::features;

/// Each endpoint that was given, with the start of the paths that it serves.
#[derive(Debug)]
pub struct OtherSources(pub Vec<(&'static str, Url)>);

fn declared() -> impl Iterator<Item = ImportSource> {
    features::ALL.iter().filter_map(|feature| feature.import_source())
}

impl clap::Args for OtherSources {
    fn augment_args(command: Command) -> Command {
        command.args(declared().map(|ImportSource { flag, help, .. }| {
            Arg::new(flag).long(flag).value_name("URL").value_parser(value_parser!(Url)).help(help)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for OtherSources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |source: ImportSource| Some((source.path_prefix, matches.get_one(source.flag).cloned()?));
        Ok(Self(declared().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
