//! The options that OpenStack's clients share, from `OS_*` variables or a cloud of `clouds.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use deuteron_server::yaml;
use yaml_rust2::Yaml;

use crate::config::encoding;

/// What variables may add to a named cloud. The others may be left over from another cloud, and must
/// not send its token here or choose another project.
const FILLED_IN: [&str; 8] = [
    "password",
    "application_credential_secret",
    "cacert",
    "cert",
    "key",
    "insecure",
    "interface",
    "region_name",
];

/// Each option, and a spelling that stands in for it.
const OTHER_SPELLINGS: [(&str, &str); 5] = [
    ("default_domain_id", "default_domain"),
    ("default_domain_id", "domain_id"),
    ("default_domain_name", "domain_name"),
    ("network_endpoint_override", "endpoint"),
    ("interface", "endpoint_type"),
];

/// It holds secrets, so it is not `Debug`.
pub struct Profile {
    cloud: Option<String>,
    options: BTreeMap<String, String>,
}

impl Profile {
    pub fn load(cloud: Option<&str>) -> Result<Self> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("OS_")?.to_lowercase(), value.into_string().ok()?))
        });
        let mut options: BTreeMap<_, _> = variables.filter(|(_, value)| !value.is_empty()).collect();
        if let Some(cloud) = cloud {
            let files = [
                find("clouds", options.get("client_config_file")),
                find("secure", options.get("client_secure_file")),
            ];
            options.retain(|key, _| FILLED_IN.contains(&&**key));
            read_cloud(cloud, files.iter().flatten(), &mut options)?;
        }
        Ok(Self { cloud: cloud.map(Into::into), options })
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let others = OTHER_SPELLINGS.iter().filter(|&&(of, _)| of == key).map(|&(_, other)| other);
        [key].into_iter().chain(others).find_map(|key| self.options.get(key)).cloned()
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let flag = self.get(key).map(|text| crate::config::boolean(&text)).transpose();
        flag.map_err(anyhow::Error::msg).with_context(|| self.place(key))
    }

    /// Where the user sets this option.
    pub fn place(&self, key: &str) -> String {
        match &self.cloud {
            Some(cloud) => format!("{key} of the cloud {cloud}"),
            None => format!("OS_{}", key.to_uppercase()),
        }
    }
}

/// The first that exists, in openstacksdk's order.
fn find(stem: &str, named: Option<&String>) -> Option<PathBuf> {
    let own = std::env::var_os("XDG_CONFIG_HOME").map(|folder| Path::new(&folder).join("openstack"));
    let usual = std::env::home_dir().map(|home| home.join(".config/openstack"));
    let folders = [Some(".".into()), own, usual, Some("/etc/openstack".into())].into_iter().flatten();
    let mut files =
        folders.flat_map(|folder| ["yaml", "yml", "json"].map(|end| folder.join(stem).with_extension(end)));
    named.map(PathBuf::from).or_else(|| files.find(|file| file.exists()))
}

fn read_cloud<'a>(
    cloud: &str,
    files: impl Iterator<Item = &'a PathBuf>,
    options: &mut BTreeMap<String, String>,
) -> Result<()> {
    let (mut is_found, mut searched) = (false, Vec::new());
    for file in files {
        let cannot_read = || format!("cannot read {}", file.display());
        let text = encoding::decode(&std::fs::read(file).with_context(cannot_read)?);
        for document in yaml::load(&text).with_context(cannot_read)? {
            is_found |= !document["clouds"][cloud].is_badvalue();
            flatten(&document["clouds"][cloud], options);
        }
        searched.push(file.display().to_string());
    }
    match &searched[..] {
        _ if is_found => Ok(()),
        [] => {
            bail!("the cloud {cloud} needs a clouds.yaml: here, in ~/.config/openstack or in /etc/openstack")
        }
        _ => bail!("no cloud is named {cloud} in {}", searched.join(" or ")),
    }
}

/// Takes in a cloud's own keys, those under `auth`, and those that it merges in with `<<`.
fn flatten(entry: &Yaml, options: &mut BTreeMap<String, String>) {
    match entry {
        Yaml::Array(merged) => merged.iter().rev().for_each(|entry| flatten(entry, options)),
        Yaml::Hash(pairs) => {
            flatten(&entry["<<"], options);
            flatten(&entry["auth"], options);
            options.extend(pairs.iter().filter_map(|(key, value)| {
                let value = match value {
                    Yaml::String(text) | Yaml::Real(text) if !text.is_empty() => text.clone(),
                    Yaml::Integer(number) => number.to_string(),
                    Yaml::Boolean(flag) => flag.to_string(),
                    _ => return None,
                };
                Some((key.as_str()?.replace('-', "_"), value))
            }));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_wins_over_what_it_merges_in() {
        let text = "a: &a {verify: no, region_name: a, auth: {username: a}}\n\
                    b: {region_name: b, <<: [*a], auth: {password: 1234, domain-name: d}}";
        let mut profile = Profile { cloud: None, options: BTreeMap::new() };
        flatten(&yaml::load(text).unwrap()[0]["b"], &mut profile.options);
        let read = ["region_name", "username", "password", "default_domain_name"]
            .map(|key| profile.get(key).unwrap());
        assert_eq!(
            (read, profile.flag("verify").unwrap()),
            (["b", "a", "1234", "d"].map(String::from), Some(false))
        );
    }
}
