//! The day by which exceptions expire.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

pub fn today() -> Date {
    Timestamp::now().to_zoned(TimeZone::UTC).date()
}
