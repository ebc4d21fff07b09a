//! The DHCPv4 wire format (RFC 2131), with options kept as bytes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use deuteron_topology::Mac;

const MAGIC: [u8; 4] = [99, 130, 83, 99];
const HEADER_BYTES: usize = 240;
/// Relays and old clients drop anything shorter.
const SHORTEST_BYTES: usize = 300;
const PAD: u8 = 0;
const END: u8 = 255;

pub struct Request<'a> {
    header: &'a [u8; HEADER_BYTES],
    options: BTreeMap<u8, &'a [u8]>,
}

impl<'a> Request<'a> {
    /// Takes only what a client sends by itself, with no relay between.
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let (header, mut rest) = payload.split_first_chunk::<HEADER_BYTES>()?;
        if header[0] != 1 || header[24..28] != [0; 4] || header[236..] != MAGIC {
            return None;
        }
        let mut options = BTreeMap::new();
        loop {
            rest = match rest {
                [] | [END, ..] => return Some(Self { header, options }),
                [PAD, rest @ ..] => rest,
                [code, length, rest @ ..] => {
                    let (data, rest) = rest.split_at_checked(usize::from(*length))?;
                    options.insert(*code, data);
                    rest
                }
                [_] => return None,
            };
        }
    }

    pub fn option(&self, code: u8) -> Option<&'a [u8]> {
        self.options.get(&code).copied()
    }

    pub fn address_option(&self, code: u8) -> Option<Ipv4Addr> {
        <[u8; 4]>::try_from(self.option(code)?).ok().map(Ipv4Addr::from)
    }

    pub fn wants_broadcast(&self) -> bool {
        self.header[10] & 0x80 != 0
    }

    /// The address that the client already uses, if any.
    pub fn client_address(&self) -> Option<Ipv4Addr> {
        let address = Ipv4Addr::from(std::array::from_fn(|index| self.header[12 + index]));
        (!address.is_unspecified()).then_some(address)
    }

    /// Only an Ethernet client has one.
    pub fn client_mac(&self) -> Option<Mac> {
        (self.header[1..3] == [1, 6]).then(|| Mac(std::array::from_fn(|index| self.header[28 + index])))
    }
}

pub struct Reply {
    bytes: Vec<u8>,
    limit: usize,
}

impl Reply {
    /// A reply of at most `limit` bytes.
    pub fn to(request: &Request, your_address: Ipv4Addr, limit: usize) -> Self {
        let mut bytes = request.header.to_vec();
        bytes[0] = 2;
        bytes[3] = 0;
        bytes[16..20].copy_from_slice(&your_address.octets());
        bytes[20..24].fill(0);
        bytes[44..236].fill(0);
        Self { bytes, limit }
    }

    /// The server to boot from: an address, or else a name.
    pub fn set_next_server(&mut self, server: &[u8]) {
        if server.len() == 4 { self.fill(20..24, server) } else { self.set_server_name(server) }
    }

    pub fn set_server_name(&mut self, name: &[u8]) {
        self.fill(44..107, name);
    }

    pub fn set_broadcast(&mut self) {
        self.bytes[10] |= 0x80;
    }

    /// How many more bytes it can hold.
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.bytes.len())
    }

    pub fn set_boot_file(&mut self, name: &[u8]) {
        self.fill(108..235, name);
    }

    fn fill(&mut self, field: std::ops::Range<usize>, data: &[u8]) {
        if data.len() <= field.len() {
            self.bytes[field.clone()].fill(0);
            self.bytes[field][..data.len()].copy_from_slice(data);
        }
    }

    /// Says whether the option fitted. A long one is split (RFC 3396).
    pub fn add(&mut self, code: u8, data: &[u8]) -> bool {
        let parts = data.chunks(255);
        let fits = self.bytes.len() + 2 * parts.len() + data.len() < self.limit;
        for part in parts.filter(|_| fits) {
            self.bytes.extend([code, part.len() as u8]);
            self.bytes.extend(part);
        }
        fits
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        self.bytes.resize(self.bytes.len().max(SHORTEST_BYTES), PAD);
        self.bytes
    }
}
