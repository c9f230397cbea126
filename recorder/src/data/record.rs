//! A view of one record, which reads no more of it than is asked for.

use std::path::Path;

use super::attr::sample_type::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
use super::bytes::{Cursor, Encoder};
use super::events::{Layout, width};
use super::{Body, Cause, Error, Events, Sample};

/// The size of `perf_event_header`.
pub(super) const RECORD_HEADER: usize = 8;

/// The values of [`Record::kind`]: perf's `PERF_RECORD_` constants.
#[allow(missing_docs)]
pub mod kind {
    pub const MMAP: u32 = 1;
    pub(crate) const LOST: u32 = 2;
    pub(crate) const COMM: u32 = 3;
    pub(crate) const EXIT: u32 = 4;
    pub(crate) const FORK: u32 = 7;
    pub(crate) const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub(crate) const LOST_SAMPLES: u32 = 13;
    pub(crate) const KSYMBOL: u32 = 17;
    pub const AUX_OUTPUT_HW_ID: u32 = 21;
    /// From here on, records come from perf and not from the kernel, and have no trailer.
    pub const FIRST_USER: u32 = 64;
    pub const ATTR: u32 = 64;
    pub(crate) const EVENT_TYPE: u32 = 65;
    pub(crate) const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub(crate) const AUXTRACE: u32 = 71;
    pub(crate) const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub(crate) const COMPRESSED: u32 = 81;
    pub const FINISHED_INIT: u32 = 82;
    pub(crate) const COMPRESSED2: u32 = 83;
}

/// What the processor was running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuMode {
    /// The record does not say.
    #[default]
    Unknown = 0,
    /// The host's kernel.
    Kernel = 1,
    /// A process of the host.
    User = 2,
    /// The hypervisor.
    Hypervisor = 3,
    /// A guest's kernel.
    GuestKernel = 4,
    /// A process of a guest.
    GuestUser = 5,
}

impl CpuMode {
    #[inline]
    pub(super) fn of(misc: u16) -> Self {
        match misc & 7 {
            1 => Self::Kernel,
            2 => Self::User,
            3 => Self::Hypervisor,
            4 => Self::GuestKernel,
            5 => Self::GuestUser,
            _ => Self::Unknown,
        }
    }

    /// Whether this is a guest's kernel or one of its processes.
    #[inline]
    pub(crate) fn is_guest(self) -> bool {
        matches!(self, Self::GuestKernel | Self::GuestUser)
    }

    /// Whether this is the kernel of the host or of a guest.
    #[inline]
    pub(crate) fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::GuestKernel)
    }
}

/// The fields that end a record other than a sample. Those that its event lacks are zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SampleId {
    /// The process that caused the record.
    pub pid: i32,
    /// Its thread.
    pub tid: i32,
    /// When. A record of time 0 takes effect where it stands in the file.
    pub time: u64,
    /// One of the event's ids, or 0 for the first event.
    pub id: u64,
    /// The id of the inherited event that wrote the record.
    pub stream_id: u64,
    /// The processor.
    pub cpu: u32,
}

impl SampleId {
    fn parse(mut from: Cursor<'_>, fields: u64) -> Option<Self> {
        let mut this = Self::default();
        if fields & TID != 0 {
            (this.pid, this.tid) = (from.i32()?, from.i32()?);
        }
        for (field, value) in [(TIME, &mut this.time), (ID, &mut this.id), (STREAM_ID, &mut this.stream_id)] {
            if fields & field != 0 {
                *value = from.u64()?;
            }
        }
        if fields & CPU != 0 {
            (this.cpu, _) = (from.u32()?, from.u32()?);
        }
        if fields & IDENTIFIER != 0 {
            this.id = from.u64()?;
        }
        Some(this)
    }

    pub(super) fn encode(&self, to: &mut Encoder<'_>, fields: u64) {
        if fields & TID != 0 {
            to.i32(self.pid).i32(self.tid);
        }
        let words = [(TIME, self.time), (ID, self.id), (STREAM_ID, self.stream_id)];
        to.words(words.into_iter().filter_map(|(field, value)| (fields & field != 0).then_some(value)));
        if fields & CPU != 0 {
            to.u32(self.cpu).u32(0);
        }
        if fields & IDENTIFIER != 0 {
            to.u64(self.id);
        }
    }
}

/// One record, borrowed from its reader.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    bytes: &'a [u8],
    events: &'a Events,
    origin: &'a Path,
    offset: u64,
    kind: u32,
    event: Option<u32>,
}

impl<'a> Record<'a> {
    /// `bytes` are at least a record's header.
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8], events: &'a Events, origin: &'a Path, offset: u64) -> Self {
        let whole = Cursor::new(bytes, events.order());
        let kind = { whole }.u32().unwrap_or_default();
        Self { bytes, events, origin, offset, kind, event: events.owner(whole, kind) }
    }

    #[inline]
    fn whole(&self) -> Cursor<'a> {
        Cursor::new(self.bytes, self.events.order())
    }

    #[inline]
    fn layout(&self) -> Layout {
        self.events.layout(self.event.unwrap_or_default() as usize)
    }

    /// The whole record, in the profile's byte order.
    #[inline]
    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The events of the profile that it comes from.
    #[inline]
    pub fn events(&self) -> &'a Events {
        self.events
    }

    /// Its position in the file, or that of the compressed record which holds it.
    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// One of [`kind`].
    #[inline]
    pub fn kind(&self) -> u32 {
        self.kind
    }

    /// The flags of its header.
    #[inline]
    pub(crate) fn misc(&self) -> u16 {
        self.whole().at(4).and_then(|mut misc| misc.u16()).unwrap_or_default()
    }

    /// What the processor was running.
    #[inline]
    pub(crate) fn mode(&self) -> CpuMode {
        CpuMode::of(self.misc())
    }

    /// When it was written, if it says.
    #[inline]
    pub fn time(&self) -> Option<u64> {
        self.layout().time.read(self.whole(), self.kind).filter(|&time| time != 0 && time != u64::MAX)
    }

    /// The fields at the end of a record other than a sample.
    pub fn sample_id(&self) -> SampleId {
        let fields = self.trailer();
        let trailer = self.bytes.len().checked_sub(width(fields)).and_then(|start| self.whole().at(start));
        trailer.and_then(|trailer| SampleId::parse(trailer, fields)).unwrap_or_default()
    }

    fn trailer(&self) -> u64 {
        if self.kind == kind::SAMPLE || self.kind >= kind::FIRST_USER { 0 } else { self.layout().trailer }
    }

    /// Reads all its fields. A sample that belongs to none of the events is [`Body::Other`].
    #[inline]
    pub fn parse(&self) -> Result<Body<'a>, Error> {
        if self.kind != kind::SAMPLE {
            return Body::parse(self.kind, self.misc(), self.fields()).ok_or_else(|| self.short("a record"));
        }
        let mut sample = Sample::default();
        Ok(if self.parse_sample(&mut sample)? { Body::Sample(sample) } else { Body::Other })
    }

    /// Fills in a [`Sample::default`], and says whether this is a sample of one of the events.
    /// A sample is large, so this is faster than [`Self::parse`], which moves it.
    #[inline(always)]
    pub fn parse_sample(&self, into: &mut Sample<'a>) -> Result<bool, Error> {
        let (kind::SAMPLE, Some(event)) = (self.kind, self.event) else { return Ok(false) };
        let parsed =
            into.parse(self.fields(), event as usize, &self.events[event as usize].attr, self.mode());
        parsed.map(|()| true).ok_or_else(|| self.short("a sample"))
    }

    #[inline]
    fn fields(&self) -> Cursor<'a> {
        Cursor::new(&self.bytes[RECORD_HEADER..], self.events.order())
    }

    #[cold]
    fn short(&self, what: &'static str) -> Error {
        Error::new(self.origin, self.offset, Cause::Short(what))
    }
}

impl std::fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "record of kind {} and {} bytes at {:#x}", self.kind, self.bytes.len(), self.offset)
    }
}
