//! What follows from a stored record: each member's role, and where clients go.

use quorate_api::{Kind, Ordinal, Record};
use quorate_protocol::Role;

use super::context::Context;
use crate::shared::facts::Facts;
use crate::shared::routes::Routes;
use crate::shared::view::View;

/// Every member of the record has the same role, because the servers elect their own leaders.
pub(crate) fn role(record: &Record, member: Ordinal) -> Option<Role> {
    record.members.contains_key(&member).then_some(Role::SelfManaged)
}

/// Sends clients to every member that is ready, and is not being drained or updated.
pub(crate) fn routes(view: &View) -> Routes {
    let mut routes = Routes { all_take_writes: true, ..Routes::closed(view) };
    if view.goal.kind != Kind::Ensemble {
        routes.min_available = view.goal.members.len().saturating_sub(1);
    }
    let facts =
        view.record.filter(|record| record.bootstrapped).map(|record| Facts { view, record });
    let Some(context) = facts.as_ref().and_then(Context::of) else { return routes };
    let members = context.record.members.keys().copied();
    routes.primary = context.leader();
    routes.replicas = members.clone().filter(|member| Some(*member) != routes.primary).collect();
    routes.readers = members
        .filter(|&member| context.is_ready(member) && !context.state.is_closed(member))
        .collect();
    routes
}
