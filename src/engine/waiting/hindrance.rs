//! What keeps a pod off the nodes that would otherwise serve, in words.

use super::demand::SetBy;
use crate::engine::decide::Node;
use crate::engine::pod::resources::{CPU, PODS, Quantity};
use crate::engine::policy::Taint;
use crate::engine::text::{OneLine, count, some_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Operator,
    /// Whoever reads a job's log. They are shown no node's name, and no taint, which may name another tenant.
    Developer,
}

#[derive(Debug)]
pub enum Hindrance<'n> {
    NoNodes,
    OnlyControlPlane,
    Placement {
        demand: String,
        set_by: SetBy,
        is_on_no_node: bool,
    },
    Taint {
        taint: &'n Taint,
        nodes: Vec<&'n Node>,
    },
    TooSmall {
        resource: String,
        needs: Quantity,
        largest: Quantity,
    },
    Cordoned(Vec<&'n Node>),
    /// Not ready, short of disk or memory, or on its way in or out.
    OutOfService {
        taint: &'n Taint,
        nodes: Vec<&'n Node>,
    },
    /// `nodes` are those that lack room for this resource, and the first has the most.
    Full {
        resource: String,
        needs: Quantity,
        free: Quantity,
        nodes: Vec<&'n Node>,
    },
}

/// "500m CPU", "2Gi memory", "1 nvidia.com/gpu".
pub fn amount_of(resource: &str, amount: Quantity) -> String {
    match resource {
        CPU => format!("{} CPU", amount.in_words(CPU)),
        _ => format!("{} {}", amount.in_words(resource), OneLine(resource)),
    }
}

impl Hindrance<'_> {
    /// A clause about one pod.
    pub fn in_words(&self, audience: Audience) -> String {
        match self.shortage(audience) {
            Some((need, supply)) => format!("it needs {need}, and {supply}"),
            None => self.state(audience),
        }
    }

    /// A clause about this many jobs, for an operator.
    pub fn of_jobs(&self, jobs: usize) -> String {
        match (self.shortage(Audience::Operator), jobs) {
            (Some((need, supply)), 1) => format!("1 job needs {need}, and {supply}"),
            (Some((need, supply)), _) => format!("{jobs} jobs need {need} each, and {supply}"),
            (None, _) => format!("{} waiting, because {}", count(jobs, "job"), self.state(Audience::Operator)),
        }
    }

    pub fn resource(&self) -> Option<&str> {
        match self {
            Self::TooSmall { resource, .. } | Self::Full { resource, .. } => Some(resource),
            _ => None,
        }
    }

    /// What it needs, and what there is.
    fn shortage(&self, audience: Audience) -> Option<(String, String)> {
        match self {
            Self::TooSmall { resource, needs, largest } if resource != PODS => {
                let largest = largest.in_words(resource);
                Some((amount_of(resource, *needs), format!("the largest node that would serve has {largest}")))
            }
            Self::Full { resource, needs, free, nodes } if resource != PODS => {
                let roomiest = match audience {
                    Audience::Operator if nodes.len() == 1 => nodes[0].name.to_string(),
                    Audience::Operator => format!("{}, the emptiest of {} nodes,", nodes[0].name, nodes.len()),
                    Audience::Developer => "the emptiest node".to_owned(),
                };
                Some((amount_of(resource, *needs), format!("{roomiest} has {} free", free.in_words(resource))))
            }
            _ => None,
        }
    }

    fn state(&self, audience: Audience) -> String {
        let these = |nodes: &[&Node], one: &str, many: &str| {
            let names = match audience {
                Audience::Operator => some_of(nodes.iter().map(|node| &node.name)),
                Audience::Developer => format!("{} that would serve", count(nodes.len(), "node")),
            };
            format!("{names} {}", if nodes.len() == 1 { one } else { many })
        };
        match self {
            Self::NoNodes => "the cluster has no node".into(),
            Self::OnlyControlPlane => "the cluster has no worker node".into(),
            Self::Placement { demand, set_by, is_on_no_node } => {
                let which = if *is_on_no_node { "no node" } else { "no node that would otherwise serve" };
                let who = match set_by {
                    SetBy::Job => "the job or its runner asks for",
                    SetBy::Policy => "runner-gate's policy adds",
                };
                format!("{which} has {demand}, which {who}")
            }
            Self::Taint { taint, nodes } if audience == Audience::Operator => {
                format!("{} the untolerated taint {taint}", these(nodes, "has", "have"))
            }
            Self::Taint { nodes, .. } => format!("{} an untolerated taint", these(nodes, "has", "have")),
            Self::Cordoned(nodes) => format!("{} cordoned", these(nodes, "is", "are")),
            Self::OutOfService { taint, nodes } => {
                format!("{} out of service ({})", these(nodes, "is", "are"), taint.key)
            }
            Self::TooSmall { .. } => "no node that would serve takes any pod".into(),
            Self::Full { nodes, .. } => format!("{} no room for another pod", these(nodes, "has", "have")),
        }
    }
}
