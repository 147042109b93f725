//! Why a pod has no node. `status`, a job's Event, `explain`, `doctor` and `report` all ask here.

mod demand;
mod hindrance;
mod outlook;

pub use demand::SetBy;
pub use hindrance::{Audience, Hindrance, amount_of};
pub use outlook::{Outlook, Surroundings, Usage, hash_needs};
