//! A port's `extra_dhcp_opts`, in dnsmasq's spelling, and the bytes that they stand for.
//! As under Neutron, any option can be stored, and one that means nothing is left out of replies.

mod config;
mod names;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub use config::{DhcpSettings, PortConfig, SubnetConfig};
use value::{Format, Value, hex_bytes};
pub use value::{encode_domain, encode_route, octets, wrap6};

use crate::{ExtraOption, Family, Id, Subnet};

/// Not a real option: dnsmasq's code for the reply's "next server" field.
pub const NEXT_SERVER: u16 = 255;
const VENDOR_CLASS: u16 = 60;
/// With its header, an option inside another must fit that one's length byte.
const LONGEST_INNER: usize = 248;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("no option is known by that name; give its number instead")]
    Unknown,
    #[error("the protocol itself sets it")]
    Reserved,
    #[error("its value must be {0}")]
    Value(&'static str),
}

/// Who is asking, and who answers.
pub struct Client<'a> {
    pub port: &'a PortConfig,
    pub subnet: Id<Subnet>,
    pub is_ipxe: bool,
    pub vendor_class: &'a [u8],
    /// The DHCP server's own address, which also says the IP version.
    pub server: IpAddr,
    /// Where the node serves DNS.
    pub resolver: IpAddr,
}

/// An option that holds others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wrapper {
    Option(u8),
    /// The vendor-identifying option, with this enterprise number (RFC 3925).
    Enterprise(u32),
}

/// What an `opt_name` says.
struct Name<'a> {
    code: u16,
    format: Format,
    /// A client must have each tag, and lack each that starts with `!`.
    tags: Vec<&'a str>,
    /// A part of the client's vendor class.
    vendor: &'a str,
    wrapper: Option<Wrapper>,
}

impl<'a> Name<'a> {
    fn parse(text: &'a str, family: Family) -> Result<Self, OptionError> {
        // Neutron lets qualifiers through only if the first is a tag.
        let split = text.rsplit_once(',').filter(|_| text.starts_with("tag:"));
        let (qualifiers, name) = split.map_or((None, text), |(qualifiers, name)| (Some(qualifiers), name));
        let (mut tags, mut vendor, mut wrapper) = (Vec::new(), "", None);
        for qualifier in qualifiers.into_iter().flat_map(|all| all.split(',')).map(str::trim) {
            match (qualifier.split_once(':'), family) {
                (Some(("tag" | "net", tag)), _) => tags.push(tag),
                (None, _) => tags.push(qualifier),
                (Some(("vendor", class)), Family::V4) => {
                    (vendor, wrapper) = (class, Some(Wrapper::Option(43)))
                }
                (Some(("encap", code)), Family::V4) => {
                    let code = code.parse::<u8>().map_err(|_| OptionError::Unknown)?;
                    if code == u8::MAX || names::is_reserved(code.into(), family) {
                        return Err(OptionError::Reserved);
                    }
                    wrapper = Some(Wrapper::Option(code));
                }
                (Some(("vi-encap", number)), _) => {
                    wrapper = Some(Wrapper::Enterprise(number.parse().map_err(|_| OptionError::Unknown)?));
                }
                _ => return Err(OptionError::Unknown),
            }
        }
        let mut name = name.strip_prefix("option:").or(name.strip_prefix("option6:")).unwrap_or(name).trim();
        // OVN's name for what is given to firmware that has yet to load iPXE.
        if name == "bootfile-name-alt" {
            name = "bootfile-name";
            tags.push("!ipxe");
        }
        let (code, format) = names::find(name, family).ok_or(OptionError::Unknown)?;
        match wrapper {
            None if names::is_reserved(code, family) => Err(OptionError::Reserved),
            // The numbers inside another option are that one's own.
            Some(_) if name.parse::<u16>().is_ok() => {
                Ok(Self { code, format: Format::Guess, tags, vendor, wrapper })
            }
            _ => Ok(Self { code, format, tags, vendor, wrapper }),
        }
    }
}

impl ExtraOption {
    pub fn family(&self) -> Family {
        if self.ip_version == 6 { Family::V6 } else { Family::V4 }
    }

    /// The identifier by which the port's client may ask, in place of its MAC. It is never sent.
    pub fn client_id(&self) -> Option<Vec<u8>> {
        let is_one = matches!(self.opt_name.as_str(), "client-id" | "61");
        is_one.then(|| hex_bytes(&self.opt_value).unwrap_or_else(|| self.opt_value.clone().into()))
    }

    /// How many bytes its value takes, or why it has no effect.
    pub fn size(&self) -> Result<usize, OptionError> {
        if let Some(id) = self.client_id() {
            return Ok(id.len());
        }
        let own = self.family().pick(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
        Ok(self.encode(&Name::parse(&self.opt_name, self.family())?, own)?.len())
    }

    fn encode(&self, name: &Name, own: IpAddr) -> Result<Vec<u8>, OptionError> {
        let value = Value::parse(&self.opt_value, self.family());
        let value = value.ok_or(OptionError::Value("one whose quotes are closed"))?;
        let data = value.encode(name.format, own).map_err(OptionError::Value)?;
        if name.wrapper.is_some() && data.len() > LONGEST_INNER {
            return Err(OptionError::Value("short enough to go inside another option"));
        }
        Ok(data)
    }
}

impl Client<'_> {
    /// The port's options that are meant for this client. An empty one withholds what would otherwise be sent.
    pub fn extra_options(&self) -> BTreeMap<u16, Vec<u8>> {
        let family = Family::from(self.server);
        let extras = self.port.extra_options.iter();
        let extras = extras.filter(|extra| extra.family() == family && extra.client_id().is_none());
        let named = extras.filter_map(|extra| Some((extra, Name::parse(&extra.opt_name, family).ok()?)));
        let mut meant: Vec<_> = named.filter(|(_, name)| self.fits(&name.tags)).collect();
        // Of two for one option, that with a tag wins, and then the later. Inner ones wait for the vendor class.
        meant.sort_by_key(|(_, name)| (name.wrapper.is_some(), !name.tags.is_empty()));

        let (mut options, mut wrapped) = (BTreeMap::new(), BTreeMap::<_, Vec<u8>>::new());
        for (extra, name) in meant {
            // The DHCP port serves no DNS.
            let own = if name.code == family.pick(6, 23) { self.resolver } else { self.server };
            let Ok(data) = extra.encode(&name, own) else { continue };
            let Some(wrapper) = name.wrapper else {
                options.insert(name.code, data);
                continue;
            };
            // A class that we send takes the place of the client's.
            let class = options.get(&VENDOR_CLASS).map_or(self.vendor_class, Vec::as_slice);
            let vendor = name.vendor.as_bytes();
            if !vendor.is_empty() && !class.windows(vendor.len()).any(|part| part == vendor) {
                continue;
            }
            let short = [&[name.code as u8, data.len() as u8], &data[..]].concat();
            wrapped.entry(wrapper).or_default().extend(family.pick(short, wrap6(name.code, &data)));
        }
        for (wrapper, inner) in wrapped {
            match (wrapper, family) {
                (Wrapper::Option(code), _) => {
                    _ = options.insert(code.into(), [inner, vec![u8::MAX]].concat())
                }
                (Wrapper::Enterprise(number), Family::V4) => {
                    let Ok(length) = u8::try_from(inner.len()) else { continue };
                    options
                        .entry(125)
                        .or_default()
                        .extend([&number.to_be_bytes()[..], &[length], &inner].concat());
                }
                (Wrapper::Enterprise(number), Family::V6) => {
                    options.insert(17, [&number.to_be_bytes()[..], &inner].concat());
                }
            }
        }
        options
    }

    fn fits(&self, tags: &[&str]) -> bool {
        tags.iter()
            .all(|tag| tag.strip_prefix(['!', '#']).map_or(self.has_tag(tag), |not| !self.has_tag(not)))
    }

    /// The tags that dnsmasq gives a client when Neutron runs it.
    fn has_tag(&self, tag: &str) -> bool {
        match tag {
            "ipxe" | "ipxe6" => self.is_ipxe,
            "dhcpv6" => self.server.is_ipv6(),
            "known" => true,
            _ => match tag.split_once('-') {
                Some(("port", id)) => id.parse().ok() == Some(self.port.id),
                Some(("subnet", id)) => id.parse().ok() == Some(self.subnet),
                _ => false,
            },
        }
    }
}
