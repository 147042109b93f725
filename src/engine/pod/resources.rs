//! Quantities, and what the scheduler counts as a pod's requests.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::de::{Deserialize, Deserializer, Error, Visitor};

use super::json::{Map, views};
use super::view::{Container, Spec};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";

const GI: f64 = (1u64 << 30) as f64;
const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", 1024.0),
    ("Mi", GI / 1024.0),
    ("Gi", GI),
    ("Ti", GI * 1024.0),
    ("Pi", GI * 1024.0 * 1024.0),
    ("Ei", GI * GI),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// In thousandths, the finest step that Kubernetes keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i64);

/// An amount of each resource, by its name. None is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Box<str>, Quantity)>);

views! {
    #[derive(Hash)]
    pub struct Requirements<'a> {
        pub requests: Map<'a, Quantity>,
        pub limits: Map<'a, Quantity>,
    }
}

impl Quantity {
    pub const ONE: Self = Self(1000);

    pub fn parse(text: &str) -> Option<Self> {
        let with_suffix = SUFFIXES.iter().find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
        let (number, scale) = with_suffix.unwrap_or((text, 1.0));
        Some(Self::of(number.parse::<f64>().ok()? * scale))
    }

    fn of(units: f64) -> Self {
        Self((units * 1000.0).round() as i64)
    }

    pub fn units(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// Never below zero.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(0))
    }

    /// As Kubernetes reads it back, with nothing lost.
    pub fn exactly(self) -> String {
        if self.0 % 1000 == 0 { (self.0 / 1000).to_string() } else { format!("{}m", self.0) }
    }

    /// "500m", "2" or "3.1Gi".
    pub fn in_words(self, resource: &str) -> String {
        let is_bytes = [MEMORY, "ephemeral-storage"].contains(&resource) || resource.starts_with("hugepages-");
        match self.units() / GI {
            _ if !is_bytes || self.0 == 0 => self.exactly(),
            gibibytes if gibibytes >= 1.0 => format!("{}Gi", (gibibytes * 10.0).round() / 10.0),
            gibibytes => format!("{}Mi", (gibibytes * 1024.0).round()),
        }
    }
}

impl Resources {
    pub fn get(&self, resource: &str) -> Quantity {
        self.iter().find(|(name, _)| *name == resource).map(|(_, amount)| amount).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).plus(amount)));
    }

    pub fn raise_to(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).max(amount)));
    }

    fn set(&mut self, resource: &str, amount: Quantity) {
        match self.0.binary_search_by(|(name, _)| (**name).cmp(resource)) {
            Ok(index) if amount.0 > 0 => self.0[index].1 = amount,
            Ok(index) => drop(self.0.remove(index)),
            Err(index) if amount.0 > 0 => self.0.insert(index, (resource.into(), amount)),
            Err(_) => {}
        }
    }
}

impl<'n> FromIterator<(&'n str, Quantity)> for Resources {
    /// Of two amounts for one resource, the later counts.
    fn from_iter<I: IntoIterator<Item = (&'n str, Quantity)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        // Real pods and nodes have a handful, and a pod's author could list thousands.
        amounts.into_iter().take(64).for_each(|(name, amount)| resources.set(name, amount));
        resources
    }
}

impl Requirements<'_> {
    /// A limit stands in for a missing request, as it does when the pod is created.
    fn requested(&self) -> Resources {
        self.limits.amounts().chain(self.requests.amounts()).collect()
    }
}

impl Spec<'_> {
    /// What a node must have free for it, its place among the node's pods included.
    pub fn requests(&self) -> Resources {
        let mut sidecars = Resources::default();
        let mut at_start = Resources::default();
        for container in self.init_containers.iter() {
            let mut with_sidecars = container.resources.requested();
            with_sidecars.add(&sidecars);
            at_start.raise_to(&with_sidecars);
            if container.is_sidecar() {
                sidecars = with_sidecars;
            }
        }
        let mut total = sidecars;
        self.containers.iter().for_each(|container| total.add(&container.resources.requested()));
        total.raise_to(&at_start);
        self.resources.requests.amounts().for_each(|(name, amount)| total.set(name, amount));
        total.add(&self.overhead.amounts().collect());
        total.set(PODS, Quantity::ONE);
        total
    }
    /// It needs another pod beside it, or a claimed device, and we do not work out where those are.
    pub fn has_other_needs(&self) -> bool {
        self.affinity.as_ref().is_some_and(|affinity| affinity.needs_other_pods()) || !self.resource_claims.is_empty()
    }

    /// Of all that [`Self::requests`] reads, with nothing allocated.
    pub fn hash_requests(&self, hasher: &mut impl Hasher) {
        for container in self.init_containers.iter().chain(&*self.containers) {
            (&container.resources, container.is_sidecar()).hash(hasher);
        }
        (self.init_containers.len(), &self.resources, &self.overhead).hash(hasher);
    }
}

impl Container<'_> {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amounts = BTreeMap::<String, Quantity>::deserialize(deserializer)?;
        Ok(amounts.iter().map(|(name, amount)| (name.as_str(), *amount)).collect())
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityReader)
    }
}

/// The API server sends only valid ones. A file may hold a bare number, or a placeholder that counts as nothing.
struct QuantityReader;

impl Visitor<'_> for QuantityReader {
    type Value = Quantity;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a quantity")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Quantity, E> {
        Ok(Quantity::parse(text).unwrap_or_default())
    }

    fn visit_f64<E: Error>(self, units: f64) -> Result<Quantity, E> {
        Ok(Quantity::of(units))
    }

    fn visit_u64<E: Error>(self, units: u64) -> Result<Quantity, E> {
        self.visit_f64(units as f64)
    }

    fn visit_unit<E: Error>(self) -> Result<Quantity, E> {
        Ok(Quantity::default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_spelling_of_a_quantity_is_read() {
        for (text, exactly) in [("500m", "500m"), ("0.5", "500m"), ("1Ki", "1024"), ("2k", "2000"), ("12e3", "12000")] {
            assert_eq!(Quantity::parse(text).unwrap().exactly(), exactly);
        }
        assert_eq!(Quantity::parse("3174Mi").unwrap().in_words(MEMORY), "3.1Gi");
        assert_eq!(Quantity::parse("lots"), None);
    }

    #[test]
    fn init_containers_sidecars_and_overhead_count_as_for_the_scheduler() {
        let container = |cpu: u32| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"limits": {"cpu": "1"}}});
        let cpu = |spec: serde_json::Value| Spec::deserialize(&spec).unwrap().requests().get(CPU).exactly();
        assert_eq!(cpu(json!({"initContainers": [container(3)], "containers": [container(1), container(1)]})), "3");
        assert_eq!(cpu(json!({"initContainers": [sidecar, container(3)], "containers": [container(1)]})), "4");
        assert_eq!(cpu(json!({"initContainers": [container(3), sidecar], "containers": [container(4)]})), "5");
        let whole_pod = json!({"resources": {"requests": {"cpu": "8"}}, "overhead": {"cpu": "250m"}});
        assert_eq!(cpu(whole_pod), "8250m");
    }
}
