//! The records in the answer to a GetTable.

use mad_agent::Body;
use mad_engine::{Cause, Message};
use mad_wire::sa::{Record, SaStatus};

/// Every kind of record has a LID or a GID within so many bytes, so none begins with more zeroes.
const TELLING_BYTES: usize = 24;

/// The records that match a query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Table<R> {
    /// All of them.
    Complete(Vec<R>),
    /// Those that fit in one MAD. The rest was lost on the way, as under ibsim, which has no RMPP.
    Cut(Vec<R>),
}

impl<R> Table<R> {
    /// The records, unless some may be missing.
    pub fn complete(&self) -> Option<&[R]> {
        match self {
            Self::Complete(records) => Some(records),
            Self::Cut(_) => None,
        }
    }

    /// The records that came, whether or not they are all.
    pub fn received(&self) -> &[R] {
        let (Self::Complete(records) | Self::Cut(records)) = self;
        records
    }
}

impl<R: Record> Table<R> {
    pub(super) fn read(answer: &Message) -> Result<Self, Cause> {
        match Cause::of_response::<R>(&answer.mad) {
            Some(Cause::SaStatus(SaStatus::NO_RECORDS)) => return Ok(Self::Complete(Vec::new())),
            Some(cause) => return Err(cause),
            None => {}
        }
        let stride = answer.mad.sa_header().record_size();
        match &answer.body {
            Body::Reassembled(data) => Self::of_transfer(data, stride),
            _ => Self::of_one_mad(answer.mad.payload(), stride),
        }
    }

    fn of_transfer(data: &[u8], stride: usize) -> Result<Self, Cause> {
        let (records, rest) = split(data, stride)?;
        match is_zero(rest) {
            true => Ok(Self::Complete(records)),
            false => Err(Cause::BadResponse("its table ends in the middle of a record")),
        }
    }

    /// A lone MAD has no length. Its table is whole only if padding is seen where the next record
    /// would begin.
    fn of_one_mad(data: &[u8], stride: usize) -> Result<Self, Cause> {
        let (mut records, _) = split::<R>(data, stride)?;
        while records.pop_if(|record| is_zero(record.as_bytes())).is_some() {}
        let rest = data.get(records.len() * stride..).unwrap_or_default();
        let has_ended = is_zero(rest) && rest.len() >= TELLING_BYTES.min(size_of::<R>());
        Ok(if has_ended { Self::Complete(records) } else { Self::Cut(records) })
    }
}

/// The whole records in `data`, and what is left. A newer SA's records may be longer than ours.
fn split<R: Record>(data: &[u8], stride: usize) -> Result<(Vec<R>, &[u8]), Cause> {
    if stride < size_of::<R>() {
        // An empty table need not state a size.
        let too_small = Cause::BadResponse("its records are too small for their kind");
        return if is_zero(data) { Ok((Vec::new(), data)) } else { Err(too_small) };
    }
    let whole = data.chunks(stride).map_while(|slot| R::read_from_prefix(slot).ok());
    let records: Vec<R> = whole.map(|(record, _)| record).collect();
    let rest = data.get(records.len() * stride..).unwrap_or_default();
    Ok((records, rest))
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

#[cfg(test)]
mod tests {
    use mad_wire::sa::{LinkRecord, NodeRecord, PathRecord};

    use super::*;

    /// How many records a MAD gives whose first `used` bytes are not zero, and whether that is all.
    fn in_one_mad<R: Record>(used: usize) -> (usize, bool) {
        let mut data = [0; 200];
        data[..used].fill(1);
        let table = Table::<R>::of_one_mad(&data, R::STRIDE).unwrap();
        (table.received().len(), table.complete().is_some())
    }

    #[test]
    fn a_table_in_one_mad_is_complete_only_if_its_end_is_seen() {
        assert_eq!([0, 112, 200].map(in_one_mad::<NodeRecord>), [(0, true), (1, true), (1, false)]);
        // A fourth path would show nothing but its service ID, which may be zero.
        assert_eq!([128, 192].map(in_one_mad::<PathRecord>), [(2, true), (3, false)]);
        assert_eq!([192, 200].map(in_one_mad::<LinkRecord>), [(24, true), (25, false)]);
    }

    #[test]
    fn any_record_size_gives_whole_records_or_an_error() {
        let data = [7; 400];
        for stride in (0..=usize::from(u16::MAX)).map(|offset| offset * 8) {
            let count = Table::<PathRecord>::of_transfer(&data, stride).map(|t| t.received().len());
            let is_whole = stride >= 64 && !(1..64).contains(&(400 % stride));
            assert_eq!(count.ok(), is_whole.then(|| 400usize.div_ceil(stride)), "{stride}");
            let cut = Table::<PathRecord>::of_one_mad(&data[..200], stride);
            assert!(
                cut.is_ok_and(|table| table.complete().is_none()) == (stride >= 64),
                "{stride}"
            );
        }
        assert_eq!(Table::<PathRecord>::of_transfer(&[], 0), Ok(Table::Complete(Vec::new())));
    }
}
