//! The `history` command.

use serde_json::{Value, json};

use super::{ON, client::Sdk};
use crate::support::*;

on_both_stores!(history_is_paged_in_both_directions, pages_of_large_events_are_short_and_skip_nothing);

/// Follows each page's last publication until a page is empty. Gives the pages' payloads.
async fn pages(sdk: &mut Sdk, limit: i64, reverse: bool) -> Vec<Vec<Value>> {
    let (mut request, mut pages) = (json!({"channel": "a", "limit": limit, "reverse": reverse}), Vec::new());
    loop {
        let result = sdk.call("history", request.clone()).await;
        let Some(page) = result["publications"].as_array() else { return pages };
        request["since"] = json!({"offset": page.last().unwrap()["offset"], "epoch": result["epoch"]});
        pages.push(page.iter().map(|publication| publication["data"].clone()).collect());
    }
}

async fn history_is_paged_in_both_directions(store: Store) {
    let node = store.node(ON).await;
    let mut sdk = Sdk::connect(&node, "").await;
    assert_eq!(sdk.refused("history", json!({"channel": "a", "limit": 1})).await, 103);
    let start = sdk.subscribe("a").await;
    assert!(pages(&mut sdk, 3, true).await.is_empty());
    node.fill("a", 7).await;
    let head = sdk.publications(1..=7).await;

    assert_eq!(json!(pages(&mut sdk, 3, false).await), json!([[1, 2, 3], [4, 5, 6], [7]]));
    assert_eq!(json!(pages(&mut sdk, 3, true).await), json!([[7, 6, 5], [4, 3, 2], [1]]));
    assert_eq!(json!(pages(&mut sdk, -1, false).await), json!([[1, 2, 3, 4, 5, 6, 7]]));
    assert_eq!(sdk.call("history", json!({"channel": "a"})).await, head);

    node.post("/v1/erase", json!({"channel": "a"})).send().await.ok();
    node.publish("a", 8).await;
    for reverse in [false, true] {
        assert_eq!(json!(pages(&mut sdk, 3, reverse).await), json!([[8]]));
        let since = json!({"offset": start["offset"], "epoch": "segue"});
        let request = json!({"channel": "a", "limit": 3, "since": since, "reverse": reverse});
        assert_eq!(sdk.refused("history", request).await, 112);
    }
}

async fn pages_of_large_events_are_short_and_skip_nothing(store: Store) {
    let node = store.node(ON).await;
    let mut events: Vec<_> = (0..8).map(|number| json!(number.to_string().repeat(50_000))).collect();
    for data in &events {
        node.publish("a", data.clone()).await;
    }
    let mut sdk = Sdk::connect(&node, "").await;
    sdk.subscribe("a").await;
    for reverse in [false, true] {
        let pages = pages(&mut sdk, 100, reverse).await;
        assert!(pages.len() > 2 && pages.concat() == events);
        events.reverse();
    }
}
