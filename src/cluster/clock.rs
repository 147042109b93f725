//! The time, for exceptions and the ledger.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

pub fn today() -> Date {
    Timestamp::now().to_zoned(TimeZone::UTC).date()
}

pub fn unix_seconds() -> u64 {
    Timestamp::now().as_second().unsigned_abs()
}
