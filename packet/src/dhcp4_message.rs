//! DHCPv4 messages (RFC 2131), read and written by `dhcproto`.
//!
//! Options stay bytes: an operator may give any option any value, and a reply that is too large must drop the least
//! important ones.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use deuteron_topology::Mac;
use dhcproto::v4::{HType, Message, Opcode, OptionCode, borrowed, encode_long_opt_bytes};
use dhcproto::{Decodable, Encodable, Encoder};

/// Up to the options, with the magic cookie.
const HEADER_BYTES: usize = 240;
/// Relays and old clients drop anything shorter.
const MIN_BYTES: usize = 300;
/// The header's fields for them must end with a zero.
const MAX_SERVER_NAME_BYTES: usize = 63;
const MAX_BOOT_FILE_BYTES: usize = 127;

pub struct Request<'a> {
    /// It has no options.
    header: Message,
    options: BTreeMap<OptionCode, borrowed::DhcpOption<'a>>,
}

impl<'a> Request<'a> {
    /// Takes only what a client sends by itself, with no relay between.
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let header = Message::from_bytes(payload.get(..HEADER_BYTES)?).ok()?;
        (header.opcode() == Opcode::BootRequest && header.giaddr().is_unspecified()).then_some(())?;
        let options = borrowed::Message::new(payload).ok()?.opts().map(|option| (option.code(), option));
        Some(Self { header, options: options.collect() })
    }

    pub fn option(&self, code: OptionCode) -> Option<&[u8]> {
        self.options.get(&code).map(borrowed::DhcpOption::data)
    }

    pub fn address_option(&self, code: OptionCode) -> Option<Ipv4Addr> {
        <[u8; 4]>::try_from(self.option(code)?).ok().map(Ipv4Addr::from)
    }

    pub fn wants_broadcast(&self) -> bool {
        self.header.flags().broadcast()
    }

    /// The address that the client already uses, if any.
    pub fn client_address(&self) -> Option<Ipv4Addr> {
        Some(self.header.ciaddr()).filter(|address| !address.is_unspecified())
    }

    /// Only an Ethernet client has one.
    pub fn client_mac(&self) -> Option<Mac> {
        // `chaddr` panics if the client states a length above 16.
        (self.header.htype() == HType::Eth && self.header.hlen() == 6).then_some(())?;
        self.header.chaddr().try_into().ok().map(Mac)
    }
}

pub struct Reply {
    header: Message,
    /// Encoded, in the order in which they were added.
    options: Vec<u8>,
    limit: usize,
}

impl Reply {
    /// A reply of at most `limit` bytes.
    pub fn to(request: &Request, your_address: Ipv4Addr, limit: usize) -> Self {
        let mut header = request.header.clone();
        header
            .set_opcode(Opcode::BootReply)
            .set_hops(0)
            .set_yiaddr(your_address)
            .set_siaddr(Ipv4Addr::UNSPECIFIED);
        header.clear_sname();
        header.clear_fname();
        Self { header, options: Vec::new(), limit }
    }

    /// The server to boot from: an address, or else a name.
    pub fn set_next_server(&mut self, server: &[u8]) {
        match <[u8; 4]>::try_from(server) {
            Ok(address) => _ = self.header.set_siaddr(address),
            Err(_) => self.set_server_name(server),
        }
    }

    pub fn set_server_name(&mut self, name: &[u8]) {
        if name.len() <= MAX_SERVER_NAME_BYTES {
            self.header.set_sname(name);
        }
    }

    pub fn set_boot_file(&mut self, name: &[u8]) {
        if name.len() <= MAX_BOOT_FILE_BYTES {
            self.header.set_fname(name);
        }
    }

    pub fn set_broadcast(&mut self) {
        self.header.set_flags(self.header.flags().set_broadcast());
    }

    /// How many more bytes it can hold.
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(HEADER_BYTES + self.options.len())
    }

    /// Returns whether the option fitted. A long one is split (RFC 3396), and an empty one is left out.
    pub fn add(&mut self, code: OptionCode, data: &[u8]) -> bool {
        let mut encoded = Vec::new();
        // One byte must remain for the end option.
        let fits = encode_long_opt_bytes(code, data, &mut Encoder::new(&mut encoded)).is_ok()
            && encoded.len() < self.room();
        if fits {
            self.options.extend(encoded);
        }
        fits
    }

    pub fn finish(self) -> Option<Vec<u8>> {
        let mut bytes = self.header.to_vec().ok()?;
        bytes.extend(self.options);
        bytes.push(OptionCode::End.into());
        bytes.resize(bytes.len().max(MIN_BYTES), OptionCode::Pad.into());
        Some(bytes)
    }
}
