//! The packet and pipeline fields, declared once.

/// Set in [`Field::VlanVid`] and [`Field::VlanTci`] when the packet has a tag.
pub const VLAN_PRESENT: u16 = 0x1000;

/// The bits of [`Field::CtState`].
pub mod ct_state {
    pub const NEW: u8 = 0x01;
    pub const ESTABLISHED: u8 = 0x02;
    pub const RELATED: u8 = 0x04;
    pub const REPLY: u8 = 0x08;
    pub const INVALID: u8 = 0x10;
    pub const TRACKED: u8 = 0x20;
    pub const SNAT: u8 = 0x40;
    pub const DNAT: u8 = 0x80;
}

/// How a value is written in flow text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Decimal,
    Hex,
    Mac,
    Ipv4,
    Ipv6,
    Port,
    Frag,
    TcpFlags,
    CtState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Masking {
    Exact,
    Masked,
}

/// What else a match must state before it may use a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prerequisite {
    None,
    Vlan,
    Ip,
    Ipv4,
    Ipv6,
    Arp,
    Tcp,
    Udp,
    Sctp,
    Icmpv4,
    Icmpv6,
    Nd,
    Solicit,
    Advert,
    Ct,
    CtProto,
}

/// A field's class and number on the wire.
pub(crate) type Id = (u16, u8);

const CLASSES: [u16; 4] = [0x0000, 0x0001, 0x8000, 0x8001];

const fn of(number: u8) -> Id {
    (CLASSES[0], number)
}

const fn nx(number: u8) -> Id {
    (CLASSES[1], number)
}

const fn oxm(number: u8) -> Id {
    (CLASSES[2], number)
}

const fn pkt(number: u8) -> Id {
    (CLASSES[3], number)
}

pub(crate) struct Spec {
    name: &'static str,
    pub subfield_name: &'static str,
    /// Names the field in the actions of Open vSwitch.
    pub nxm: Id,
    /// Names the field in matches and in the standard set-field action.
    pub oxm: Id,
    bits: u8,
    pub format: Format,
    masking: Masking,
    pub prerequisite: Prerequisite,
}

macro_rules! fields {
    ($($variant:ident $name:literal $subfield_name:literal $nxm:expr, $oxm:expr, $bits:literal
       $format:ident $masking:ident $prerequisite:ident;)+) => {
        /// A field to match, read or write. Each sorts after its prerequisites.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Field { $($variant),+ }

        impl Field {
            pub const ALL: &[Field] = &[$(Field::$variant),+];
        }

        const SPECS: &[Spec] = &[$(Spec {
            name: $name,
            subfield_name: $subfield_name,
            nxm: $nxm,
            oxm: $oxm,
            bits: $bits,
            format: Format::$format,
            masking: Masking::$masking,
            prerequisite: Prerequisite::$prerequisite,
        }),+];
    };
}

fields! {
    ConjId     "conj_id"      "NXM_NX_CONJ_ID"      nx(37),  nx(37),   32 Decimal  Exact  None;
    InPort     "in_port"      "NXM_OF_IN_PORT"      of(0),   oxm(0),   16 Port     Exact  None;
    EthSrc     "eth_src"      "NXM_OF_ETH_SRC"      of(2),   oxm(4),   48 Mac      Masked None;
    EthDst     "eth_dst"      "NXM_OF_ETH_DST"      of(1),   oxm(3),   48 Mac      Masked None;
    EthType    "eth_type"     "NXM_OF_ETH_TYPE"     of(3),   oxm(5),   16 Hex      Exact  None;
    VlanTci    "vlan_tci"     "NXM_OF_VLAN_TCI"     of(4),   of(4),    16 Hex      Masked None;
    VlanVid    "vlan_vid"     "OXM_OF_VLAN_VID"     oxm(6),  oxm(6),   12 Decimal  Masked None;
    VlanPcp    "vlan_pcp"     "OXM_OF_VLAN_PCP"     oxm(7),  oxm(7),    3 Decimal  Exact  Vlan;
    Ipv4Src    "ip_src"       "NXM_OF_IP_SRC"       of(7),   oxm(11),  32 Ipv4     Masked Ipv4;
    Ipv4Dst    "ip_dst"       "NXM_OF_IP_DST"       of(8),   oxm(12),  32 Ipv4     Masked Ipv4;
    Ipv6Src    "ipv6_src"     "NXM_NX_IPV6_SRC"     nx(19),  oxm(26), 128 Ipv6     Masked Ipv6;
    Ipv6Dst    "ipv6_dst"     "NXM_NX_IPV6_DST"     nx(20),  oxm(27), 128 Ipv6     Masked Ipv6;
    IpFrag     "ip_frag"      "NXM_NX_IP_FRAG"      nx(26),  nx(26),    2 Frag     Masked Ip;
    IpDscp     "ip_dscp"      "OXM_OF_IP_DSCP"      oxm(8),  oxm(8),    6 Decimal  Exact  Ip;
    IpEcn      "nw_ecn"       "NXM_NX_IP_ECN"       nx(28),  oxm(9),    2 Decimal  Exact  Ip;
    NwTtl      "nw_ttl"       "NXM_NX_IP_TTL"       nx(29),  nx(29),    8 Decimal  Exact  Ip;
    IpProto    "nw_proto"     "NXM_OF_IP_PROTO"     of(6),   oxm(10),   8 Decimal  Exact  Ip;
    TcpSrc     "tcp_src"      "NXM_OF_TCP_SRC"      of(9),   oxm(13),  16 Decimal  Masked Tcp;
    TcpDst     "tcp_dst"      "NXM_OF_TCP_DST"      of(10),  oxm(14),  16 Decimal  Masked Tcp;
    TcpFlags   "tcp_flags"    "NXM_NX_TCP_FLAGS"    nx(34),  nx(34),   12 TcpFlags Masked Tcp;
    UdpSrc     "udp_src"      "NXM_OF_UDP_SRC"      of(11),  oxm(15),  16 Decimal  Masked Udp;
    UdpDst     "udp_dst"      "NXM_OF_UDP_DST"      of(12),  oxm(16),  16 Decimal  Masked Udp;
    SctpSrc    "sctp_src"     "OXM_OF_SCTP_SRC"     oxm(17), oxm(17),  16 Decimal  Masked Sctp;
    SctpDst    "sctp_dst"     "OXM_OF_SCTP_DST"     oxm(18), oxm(18),  16 Decimal  Masked Sctp;
    Icmpv4Type "icmp_type"    "NXM_OF_ICMP_TYPE"    of(13),  oxm(19),   8 Decimal  Exact  Icmpv4;
    Icmpv4Code "icmp_code"    "NXM_OF_ICMP_CODE"    of(14),  oxm(20),   8 Decimal  Exact  Icmpv4;
    Icmpv6Type "icmpv6_type"  "NXM_NX_ICMPV6_TYPE"  nx(21),  oxm(29),   8 Decimal  Exact  Icmpv6;
    Icmpv6Code "icmpv6_code"  "NXM_NX_ICMPV6_CODE"  nx(22),  oxm(30),   8 Decimal  Exact  Icmpv6;
    NdTarget   "nd_target"    "NXM_NX_ND_TARGET"    nx(23),  oxm(31), 128 Ipv6     Masked Nd;
    NdSll      "nd_sll"       "NXM_NX_ND_SLL"       nx(24),  oxm(32),  48 Mac      Masked Solicit;
    NdTll      "nd_tll"       "NXM_NX_ND_TLL"       nx(25),  oxm(33),  48 Mac      Masked Advert;
    ArpOp      "arp_op"       "NXM_OF_ARP_OP"       of(15),  oxm(21),  16 Decimal  Exact  Arp;
    ArpSpa     "arp_spa"      "NXM_OF_ARP_SPA"      of(16),  oxm(22),  32 Ipv4     Masked Arp;
    ArpTpa     "arp_tpa"      "NXM_OF_ARP_TPA"      of(17),  oxm(23),  32 Ipv4     Masked Arp;
    ArpSha     "arp_sha"      "NXM_NX_ARP_SHA"      nx(17),  oxm(24),  48 Mac      Masked Arp;
    ArpTha     "arp_tha"      "NXM_NX_ARP_THA"      nx(18),  oxm(25),  48 Mac      Masked Arp;
    TunId      "tun_id"       "NXM_NX_TUN_ID"       nx(16),  oxm(38),  64 Hex      Masked None;
    TunSrc     "tun_src"      "NXM_NX_TUN_IPV4_SRC" nx(31),  nx(31),   32 Ipv4     Masked None;
    TunDst     "tun_dst"      "NXM_NX_TUN_IPV4_DST" nx(32),  nx(32),   32 Ipv4     Masked None;
    TunIpv6Src "tun_ipv6_src" "NXM_NX_TUN_IPV6_SRC" nx(109), nx(109), 128 Ipv6     Masked None;
    TunIpv6Dst "tun_ipv6_dst" "NXM_NX_TUN_IPV6_DST" nx(110), nx(110), 128 Ipv6     Masked None;
    Reg0       "reg0"         "NXM_NX_REG0"         nx(0),   nx(0),    32 Hex      Masked None;
    Reg1       "reg1"         "NXM_NX_REG1"         nx(1),   nx(1),    32 Hex      Masked None;
    Reg2       "reg2"         "NXM_NX_REG2"         nx(2),   nx(2),    32 Hex      Masked None;
    Reg3       "reg3"         "NXM_NX_REG3"         nx(3),   nx(3),    32 Hex      Masked None;
    Reg4       "reg4"         "NXM_NX_REG4"         nx(4),   nx(4),    32 Hex      Masked None;
    Reg5       "reg5"         "NXM_NX_REG5"         nx(5),   nx(5),    32 Hex      Masked None;
    Reg6       "reg6"         "NXM_NX_REG6"         nx(6),   nx(6),    32 Hex      Masked None;
    Reg7       "reg7"         "NXM_NX_REG7"         nx(7),   nx(7),    32 Hex      Masked None;
    Reg8       "reg8"         "NXM_NX_REG8"         nx(8),   nx(8),    32 Hex      Masked None;
    Reg9       "reg9"         "NXM_NX_REG9"         nx(9),   nx(9),    32 Hex      Masked None;
    Reg10      "reg10"        "NXM_NX_REG10"        nx(10),  nx(10),   32 Hex      Masked None;
    Reg11      "reg11"        "NXM_NX_REG11"        nx(11),  nx(11),   32 Hex      Masked None;
    Reg12      "reg12"        "NXM_NX_REG12"        nx(12),  nx(12),   32 Hex      Masked None;
    Reg13      "reg13"        "NXM_NX_REG13"        nx(13),  nx(13),   32 Hex      Masked None;
    Reg14      "reg14"        "NXM_NX_REG14"        nx(14),  nx(14),   32 Hex      Masked None;
    Reg15      "reg15"        "NXM_NX_REG15"        nx(15),  nx(15),   32 Hex      Masked None;
    Xreg0      "xreg0"        "OXM_OF_PKT_REG0"     pkt(0),  pkt(0),   64 Hex      Masked None;
    Xreg1      "xreg1"        "OXM_OF_PKT_REG1"     pkt(1),  pkt(1),   64 Hex      Masked None;
    Xreg2      "xreg2"        "OXM_OF_PKT_REG2"     pkt(2),  pkt(2),   64 Hex      Masked None;
    Xreg3      "xreg3"        "OXM_OF_PKT_REG3"     pkt(3),  pkt(3),   64 Hex      Masked None;
    Xreg4      "xreg4"        "OXM_OF_PKT_REG4"     pkt(4),  pkt(4),   64 Hex      Masked None;
    Xreg5      "xreg5"        "OXM_OF_PKT_REG5"     pkt(5),  pkt(5),   64 Hex      Masked None;
    Xreg6      "xreg6"        "OXM_OF_PKT_REG6"     pkt(6),  pkt(6),   64 Hex      Masked None;
    Xreg7      "xreg7"        "OXM_OF_PKT_REG7"     pkt(7),  pkt(7),   64 Hex      Masked None;
    Xxreg0     "xxreg0"       "NXM_NX_XXREG0"       nx(111), nx(111), 128 Hex      Masked None;
    Xxreg1     "xxreg1"       "NXM_NX_XXREG1"       nx(112), nx(112), 128 Hex      Masked None;
    Xxreg2     "xxreg2"       "NXM_NX_XXREG2"       nx(113), nx(113), 128 Hex      Masked None;
    Xxreg3     "xxreg3"       "NXM_NX_XXREG3"       nx(114), nx(114), 128 Hex      Masked None;
    PktMark    "pkt_mark"     "NXM_NX_PKT_MARK"     nx(33),  nx(33),   32 Hex      Masked None;
    DpHash     "dp_hash"      "NXM_NX_DP_HASH"      nx(35),  nx(35),   32 Hex      Masked None;
    CtState    "ct_state"     "NXM_NX_CT_STATE"     nx(105), nx(105),  32 CtState  Masked None;
    CtZone     "ct_zone"      "NXM_NX_CT_ZONE"      nx(106), nx(106),  16 Hex      Exact  None;
    CtMark     "ct_mark"      "NXM_NX_CT_MARK"      nx(107), nx(107),  32 Hex      Masked None;
    CtLabel    "ct_label"     "NXM_NX_CT_LABEL"     nx(108), nx(108), 128 Hex      Masked None;
    CtNwSrc    "ct_nw_src"    "NXM_NX_CT_NW_SRC"    nx(120), nx(120),  32 Ipv4     Masked Ct;
    CtIpv6Src  "ct_ipv6_src"  "NXM_NX_CT_IPV6_SRC"  nx(122), nx(122), 128 Ipv6     Masked Ct;
    CtNwDst    "ct_nw_dst"    "NXM_NX_CT_NW_DST"    nx(121), nx(121),  32 Ipv4     Masked Ct;
    CtIpv6Dst  "ct_ipv6_dst"  "NXM_NX_CT_IPV6_DST"  nx(123), nx(123), 128 Ipv6     Masked Ct;
    CtNwProto  "ct_nw_proto"  "NXM_NX_CT_NW_PROTO"  nx(119), nx(119),   8 Decimal  Exact  Ct;
    CtTpSrc    "ct_tp_src"    "NXM_NX_CT_TP_SRC"    nx(124), nx(124),  16 Decimal  Masked CtProto;
    CtTpDst    "ct_tp_dst"    "NXM_NX_CT_TP_DST"    nx(125), nx(125),  16 Decimal  Masked CtProto;
    Metadata   "metadata"     "OXM_OF_METADATA"     oxm(2),  oxm(2),   64 Hex      Masked None;
}

/// Fields by class and number.
static BY_ID: [[Option<Field>; 128]; CLASSES.len()] = {
    let mut table = [[None; 128]; CLASSES.len()];
    let mut index = 0;
    while index < SPECS.len() * CLASSES.len() {
        let (field, class) = (Field::ALL[index / CLASSES.len()], index % CLASSES.len());
        let Spec { nxm, oxm, .. } = *field.spec();
        if nxm.0 == CLASSES[class] {
            table[class][nxm.1 as usize] = Some(field);
        }
        if oxm.0 == CLASSES[class] {
            table[class][oxm.1 as usize] = Some(field);
        }
        index += 1;
    }
    table
};

impl Field {
    pub(crate) const fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    pub(crate) fn from_id((class, number): Id) -> Option<Field> {
        *BY_ID[CLASSES.iter().position(|&known| known == class)?].get(usize::from(number))?
    }

    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    /// How many bits a [`Subfield`](crate::Subfield) can address.
    pub const fn bits(self) -> u8 {
        self.spec().bits
    }

    pub fn is_maskable(self) -> bool {
        self.spec().masking == Masking::Masked
    }

    /// The mask of an exact match: every bit that a value may have.
    pub const fn full_mask(self) -> u128 {
        low_bits(match self {
            // Values are OpenFlow 1.3 port numbers, though subfields see 16 bits.
            Field::InPort => 32,
            // Values include `VLAN_PRESENT`, though subfields do not.
            Field::VlanVid => 13,
            // The switch stores only the low byte.
            Field::CtState | Field::ArpOp => 8,
            _ => self.bits(),
        })
    }

    /// The 32-bit registers that a wide register overlays, most significant first.
    pub fn overlaid_registers(self) -> &'static [Field] {
        let (first, count) = match self {
            _ if (Field::Xreg0..=Field::Xreg7).contains(&self) => (Field::Xreg0, 2),
            _ if (Field::Xxreg0..=Field::Xxreg3).contains(&self) => (Field::Xxreg0, 4),
            _ => return &[],
        };
        &Field::ALL[Field::Reg0 as usize + (self as usize - first as usize) * count..][..count]
    }
}

pub(crate) const fn low_bits(count: u8) -> u128 {
    !u128::MAX.unbounded_shl(count as u32)
}
