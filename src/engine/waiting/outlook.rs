//! Finds the nodes that come nearest to taking a pod, and what is still in the way there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};

use itertools::Itertools;

use super::demand::{Demand, SetBy, demands, pool_of};
use super::hindrance::Hindrance;
use crate::engine::decide::scheduling::untolerated;
use crate::engine::decide::{Node, Nodes};
use crate::engine::pod::resources::{Quantity, Resources};
use crate::engine::pod::stored::StoredPod;
use crate::engine::pod::{CONFINED_LABEL, POOL_LABEL, Pod, Spec};
use crate::engine::policy::{Policy, Taint};

const CONTROL_PLANE_TAINTS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
/// The starts of the taints that tell of a node's state, and not of whom it is for.
const STATE_TAINTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/agent-not-ready",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
];

/// What the pods on each node request.
#[derive(Default)]
pub struct Usage(HashMap<Box<str>, Resources>);

#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub nodes: &'a Nodes,
    /// Without it, every node is taken to be empty.
    pub usage: Option<&'a Usage>,
    /// Tells what runner-gate added.
    pub policy: Option<&'a Policy>,
}

pub struct Outlook<'n> {
    /// The nodes that nothing here rules out.
    pub open: Vec<&'n Node>,
    /// Why there is none, the most telling first.
    pub hindrances: Vec<Hindrance<'n>>,
    /// Nodes that would serve too, were they in service.
    pub absent: Vec<Hindrance<'n>>,
    /// What the pod also asks for, which could rule out any node and is not worked out.
    pub unmodelled: Vec<&'static str>,
    /// The pod's pool, if that has no node now. It may scale from zero.
    pub empty_pool: Option<&'n str>,
}

/// How far a node is from taking the pod. The earlier a field, the less likely it is that the node was meant for it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    own_demands: usize,
    policys_demands: usize,
    is_reserved: bool,
    is_too_small: bool,
    is_out_of_service: bool,
    is_full: bool,
}

struct Needs<'a> {
    spec: &'a Spec<'a>,
    demands: Vec<Demand<'a>>,
    requests: Resources,
    usage: Option<&'a Usage>,
}

impl Usage {
    /// A pod holds its room until it has ended.
    pub fn count(&mut self, pod: &StoredPod<'_>) {
        if !pod.spec.node_name.is_empty() && !pod.has_ended() {
            self.add(&pod.spec.node_name, &pod.spec.requests());
        }
    }

    pub fn add(&mut self, node: &str, requests: &Resources) {
        self.0.entry(node.into()).or_default().add(requests);
    }

    pub fn of(&self, node: &Node, resource: &str) -> Quantity {
        self.0.get(&*node.name).map(|used| used.get(resource)).unwrap_or_default()
    }

    pub fn free(&self, node: &Node, resource: &str) -> Quantity {
        node.allocatable.get(resource).minus(self.of(node, resource))
    }
}

impl<'n> Surroundings<'n> {
    pub fn outlook(self, pod: Pod<'_>) -> Outlook<'n> {
        let needs = Needs {
            spec: pod.spec,
            demands: demands(pod, self.policy),
            requests: pod.spec.requests(),
            usage: self.usage,
        };
        let distances: Vec<(&Node, Distance)> = self.nodes.iter().map(|node| (&**node, needs.distance(node))).collect();
        let those = |test: &dyn Fn(Distance) -> bool| -> Vec<&'n Node> {
            distances.iter().filter(|(_, distance)| test(*distance)).map(|(node, _)| *node).collect()
        };
        let least = distances.iter().map(|(_, distance)| *distance).min();
        let hindrances = match least {
            None => vec![Hindrance::NoNodes],
            Some(_) if self.nodes.iter().all(|node| needs.is_kept_off_control_plane(node)) => {
                vec![Hindrance::OnlyControlPlane]
            }
            Some(least) => needs.hindrances(least, &those(&|distance| distance.is_of_a_kind_with(least)), self.nodes),
        };
        let is_named_already = least.is_some_and(Distance::is_only_out_of_service);
        let absent = those(&|distance| distance.is_only_out_of_service() && !is_named_already);
        let pool = self.policy.and_then(|policy| pool_of(policy, pod));
        let empty_pool = pool.filter(|pool| pool.has_nodes() && !self.nodes.iter().any(|node| node.is_in(pool)));
        Outlook {
            open: those(&|distance| distance == Distance::default()),
            hindrances,
            absent: needs.out_of_service(&absent),
            unmodelled: unmodelled(pod.spec),
            empty_pool: empty_pool.map(|pool| pool.name.as_str()),
        }
    }
}

impl Outlook<'_> {
    /// The open nodes, and those that only their state keeps closed for now.
    pub fn fitting(&self) -> impl Iterator<Item = &Node> {
        let resting = self.hindrances.iter().chain(&self.absent).flat_map(|hindrance| match hindrance {
            Hindrance::Cordoned(nodes) | Hindrance::OutOfService { nodes, .. } => nodes.as_slice(),
            _ => &[],
        });
        self.open.iter().chain(resting).copied()
    }
}

impl Distance {
    /// Without all that follows its gravest obstacle.
    fn gravest(self) -> Self {
        let none = Self::default();
        match self {
            Self { own_demands: 1.., .. } => Self { own_demands: self.own_demands, ..none },
            Self { policys_demands: 1.., .. } => Self { policys_demands: self.policys_demands, ..none },
            Self { is_reserved: true, .. } => Self { is_reserved: true, ..none },
            Self { is_too_small: true, .. } => Self { is_too_small: true, ..none },
            Self { is_out_of_service: true, .. } => Self { is_out_of_service: true, ..none },
            _ => self,
        }
    }

    fn is_of_a_kind_with(self, other: Self) -> bool {
        self.gravest() == other.gravest()
    }

    fn is_only_out_of_service(self) -> bool {
        self.gravest().is_out_of_service
    }
}

impl Needs<'_> {
    fn distance(&self, node: &Node) -> Distance {
        let unmet = |by: SetBy| self.demands.iter().filter(|it| it.set_by == by && !it.is_met_by(node)).count();
        Distance {
            own_demands: unmet(SetBy::Job),
            policys_demands: unmet(SetBy::Policy),
            is_reserved: untolerated(self.spec, node).any(|taint| !tells_of_state(taint)),
            is_too_small: self.requests.iter().any(|(resource, needs)| is_too_small(node, resource, needs)),
            is_out_of_service: untolerated(self.spec, node).any(tells_of_state),
            is_full: self.requests.iter().any(|(resource, needs)| self.lacks_room(node, resource, needs)),
        }
    }

    fn lacks_room(&self, node: &Node, resource: &str, needs: Quantity) -> bool {
        !node.allocatable.is_empty() && self.usage.is_some_and(|usage| usage.free(node, resource) < needs)
    }

    fn is_kept_off_control_plane(&self, node: &Node) -> bool {
        untolerated(self.spec, node).any(|taint| CONTROL_PLANE_TAINTS.contains(&taint.key.as_str()))
    }

    /// `nearest` are the nodes whose gravest obstacle is that of `distance`.
    fn hindrances<'n>(&self, distance: Distance, nearest: &[&'n Node], all: &Nodes) -> Vec<Hindrance<'n>> {
        match distance.gravest() {
            Distance { own_demands: 1.., .. } => self.placement(SetBy::Job, nearest, all),
            Distance { policys_demands: 1.., .. } => self.placement(SetBy::Policy, nearest, all),
            Distance { is_reserved: true, .. } => self.taints(nearest),
            Distance { is_too_small: true, .. } => self.sizes(nearest),
            Distance { is_out_of_service: true, .. } => self.out_of_service(nearest),
            _ => self.room(nearest),
        }
    }

    fn placement<'n>(&self, set_by: SetBy, nearest: &[&Node], all: &Nodes) -> Vec<Hindrance<'n>> {
        let is_unmet = |demand: &&Demand<'_>| demand.set_by == set_by && nearest.iter().any(|it| !demand.is_met_by(it));
        let unmet = self.demands.iter().filter(is_unmet);
        let (on_no_node, elsewhere): (Vec<_>, Vec<_>) =
            unmet.partition(|demand| !all.iter().any(|node| demand.is_met_by(node)));
        let is_on_no_node = !on_no_node.is_empty();
        let telling = if is_on_no_node { on_no_node } else { elsewhere };
        telling.iter().map(|demand| Hindrance::Placement { demand: demand.in_words(), set_by, is_on_no_node }).collect()
    }

    fn taints<'n>(&self, nearest: &[&'n Node]) -> Vec<Hindrance<'n>> {
        let mut groups = Vec::from_iter(self.by_taint(nearest, |taint| !tells_of_state(taint)));
        groups.sort_by_key(|(taint, nodes)| (CONTROL_PLANE_TAINTS.contains(&taint.key.as_str()), Reverse(nodes.len())));
        groups.into_iter().map(|(taint, nodes)| Hindrance::Taint { taint, nodes }).collect()
    }

    fn out_of_service<'n>(&self, nodes: &[&'n Node]) -> Vec<Hindrance<'n>> {
        let groups = self.by_taint(nodes, tells_of_state).into_iter();
        let hindrance = |(taint, nodes): (&'n Taint, Vec<&'n Node>)| match taint.key.as_str() {
            Node::CORDON => Hindrance::Cordoned(nodes),
            _ => Hindrance::OutOfService { taint, nodes },
        };
        groups.unique_by(|(taint, _)| &taint.key).map(hindrance).collect()
    }

    fn by_taint<'n>(&self, nodes: &[&'n Node], test: fn(&Taint) -> bool) -> BTreeMap<&'n Taint, Vec<&'n Node>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            for taint in untolerated(self.spec, node).filter(|taint| test(taint)) {
                groups.entry(taint).or_default().push(*node);
            }
        }
        groups
    }

    /// Where no resource is short on all nodes, each is given with the largest of those that it rules out.
    fn sizes<'n>(&self, nearest: &[&'n Node]) -> Vec<Hindrance<'n>> {
        let hindrance = |(resource, needs, nodes): (&str, Quantity, Vec<&Node>)| {
            let largest = nodes.iter().map(|node| node.allocatable.get(resource)).max().unwrap_or_default();
            Hindrance::TooSmall { resource: resource.into(), needs, largest }
        };
        self.shortages(nearest, is_too_small).into_iter().map(hindrance).collect()
    }

    fn room<'n>(&self, nearest: &[&'n Node]) -> Vec<Hindrance<'n>> {
        let Some(usage) = self.usage else { return Vec::new() };
        let hindrance = |(resource, needs, mut nodes): (&str, Quantity, Vec<&'n Node>)| {
            let roomiest = nodes.iter().position_min_by_key(|node| (Reverse(usage.free(node, resource)), &node.name));
            nodes.swap(0, roomiest.unwrap_or_default());
            Hindrance::Full { resource: resource.into(), needs, free: usage.free(nodes[0], resource), nodes }
        };
        let lacks_room = |node: &Node, resource: &str, needs: Quantity| self.lacks_room(node, resource, needs);
        self.shortages(nearest, lacks_room).into_iter().map(hindrance).collect()
    }

    /// Each resource with the nodes that lack it. If all lack one, the rest are beside the point.
    fn shortages<'n>(
        &self,
        nodes: &[&'n Node],
        lacks: impl Fn(&Node, &str, Quantity) -> bool,
    ) -> Vec<(&str, Quantity, Vec<&'n Node>)> {
        let mut shortages = Vec::new();
        for (resource, needs) in self.requests.iter() {
            let lacking: Vec<&Node> = nodes.iter().copied().filter(|node| lacks(node, resource, needs)).collect();
            shortages.extend((!lacking.is_empty()).then_some((resource, needs, lacking)));
        }
        if shortages.iter().any(|(_, _, lacking)| lacking.len() == nodes.len()) {
            shortages.retain(|(_, _, lacking)| lacking.len() == nodes.len());
        }
        shortages
    }
}

/// A node that reports no size yet is not held to one.
fn is_too_small(node: &Node, resource: &str, needs: Quantity) -> bool {
    !node.allocatable.is_empty() && node.allocatable.get(resource) < needs
}

fn tells_of_state(taint: &Taint) -> bool {
    STATE_TAINTS.iter().any(|start| taint.key.starts_with(start))
}

/// Of all that a pod's outlook depends on.
pub fn hash_needs(pod: Pod<'_>, hasher: &mut impl Hasher) {
    let spec = pod.spec;
    (&spec.tolerations, &spec.node_selector, spec.required_terms(), &spec.node_name).hash(hasher);
    (spec.requests(), unmodelled(spec), &spec.scheduler_name).hash(hasher);
    [POOL_LABEL, CONFINED_LABEL].map(|label| pod.label(label)).hash(hasher);
}

fn unmodelled(spec: &Spec<'_>) -> Vec<&'static str> {
    let affinity = spec.affinity.as_ref();
    let mut ports = spec.init_containers.iter().chain(&*spec.containers).flat_map(|container| &*container.ports);
    let has_claim = spec.claims().next().is_some() || spec.volumes.iter().any(|volume| volume.ephemeral.is_some());
    let constraints = [
        (affinity.is_some_and(|it| it.needs_other_pods()), "an affinity to other pods"),
        (affinity.is_some_and(|it| it.avoids_other_pods()), "an anti-affinity to other pods"),
        (
            spec.topology_spread_constraints.iter().any(|it| it.when_unsatisfiable == "DoNotSchedule"),
            "a topology spread",
        ),
        (ports.any(|port| port.host_port.is_some_and(|port| port != 0)), "a host port"),
        (has_claim, "a volume claim"),
        (!spec.resource_claims.is_empty(), "a resource claim"),
        (!["", "default-scheduler"].contains(&&*spec.scheduler_name), "a scheduler of its own"),
    ];
    constraints.into_iter().filter(|(is_there, _)| *is_there).map(|(_, what)| what).collect()
}
