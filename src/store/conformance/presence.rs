//! Presence.

use super::support::*;
use crate::store::presence::{MemberChange, MemberKey, Membership, PRESENCE_BATCH, PresenceUpdate};

fn key(sub: &str) -> MemberKey {
    MemberKey { channel: "room".into(), sub: sub.into() }
}

fn membership(sub: &str) -> Membership {
    Membership { key: key(sub), info: Some(to_raw_value(sub).unwrap()), notify: true }
}

/// Renews the holder's lease and sweeps, with no grace period.
fn renewal(holder: &str) -> PresenceUpdate {
    PresenceUpdate {
        holder: holder.into(),
        lease: HOUR,
        grace: Duration::ZERO,
        take: Vec::new(),
        give_up: Vec::new(),
        sweep: true,
        max_silence: HOUR,
    }
}

/// The changes, as "+ann" and "-ann".
async fn apply(store: &Arc<dyn Store>, update: PresenceUpdate) -> Vec<String> {
    let describe = |change: MemberChange| format!("{}{}", if change.joined { '+' } else { '-' }, change.sub);
    store.update_presence(update).await.unwrap().changes.into_iter().map(describe).collect()
}

async fn members(stores: &Stores) -> Vec<String> {
    let members = stores.other.members("room", None).await.unwrap().members.unwrap();
    members.into_iter().map(|member| member.sub).collect()
}

async fn a_user_is_a_member_while_any_node_has_them_and_each_change_queues_one_job(stores: Stores) {
    let add = |holder| PresenceUpdate { take: vec![membership("ann")], ..renewal(holder) };
    let remove = |holder| PresenceUpdate { give_up: vec![key("ann")], ..renewal(holder) };
    assert_eq!(apply(&stores.one, add("one")).await, ["+ann"]);
    assert_eq!(apply(&stores.one, add("one")).await, [""; 0]);
    assert_eq!(apply(&stores.other, add("other")).await, [""; 0]);
    assert_eq!(apply(&stores.one, remove("one")).await, [""; 0]);
    assert_eq!(members(&stores).await, ["ann"]);

    let version = stores.one.members("room", None).await.unwrap().version;
    assert!(stores.one.members("room", Some(version)).await.unwrap().members.is_none());
    assert_eq!(apply(&stores.other, remove("other")).await, ["-ann"]);
    assert_eq!(members(&stores).await, [""; 0]);

    let jobs = stores.one.claim_jobs(10, HOUR).await.unwrap();
    let mut queued: Vec<MemberChange> =
        jobs.iter().map(|job| serde_json::from_str(&job.payload).unwrap()).collect();
    queued.sort_by_key(|change| change.stamp);
    let seen: Vec<_> = queued.iter().map(|change| (change.joined, change.previous)).collect();
    assert_eq!(seen, [(true, 0), (false, version)]);
    assert_eq!(queued[1].info.as_ref().unwrap().get(), r#""ann""#);
}

async fn a_member_stays_through_the_grace_period_but_not_past_a_dead_nodes_lease(stores: Stores) {
    apply(&stores.one, PresenceUpdate { take: vec![membership("ann")], ..renewal("one") }).await;
    apply(&stores.one, PresenceUpdate { give_up: vec![key("ann")], grace: HOUR, ..renewal("one") }).await;
    let brief = Duration::from_millis(20);
    apply(&stores.other, PresenceUpdate { take: vec![membership("bob")], lease: brief, ..renewal("dead") })
        .await;
    until("the lease ends", async || apply(&stores.one, renewal("one")).await == ["-bob"]).await;
    assert_eq!(members(&stores).await, ["ann"]);
}

async fn a_large_room_is_listed_whole_with_each_members_info(stores: Stores) {
    let subs: Vec<_> = (0..2 * PRESENCE_BATCH + 1).map(|number| format!("user \n{number:04}")).collect();
    for batch in subs.chunks(PRESENCE_BATCH) {
        let take = batch.iter().map(|sub| membership(sub)).collect();
        apply(&stores.one, PresenceUpdate { take, ..renewal("one") }).await;
    }
    let members = stores.other.members("room", None).await.unwrap().members.unwrap();
    assert!(members.iter().map(|member| &member.sub).eq(&subs));
    for member in members {
        assert_eq!(member.info.unwrap().get(), to_raw_value(&member.sub).unwrap().get());
    }
}

on_every_store! {
    a_large_room_is_listed_whole_with_each_members_info,
    a_user_is_a_member_while_any_node_has_them_and_each_change_queues_one_job,
    a_member_stays_through_the_grace_period_but_not_past_a_dead_nodes_lease,
}
