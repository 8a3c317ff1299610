//! The log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::support::*;

async fn events_form_a_chain_from_an_empty_head(stores: Stores) {
    assert!(stores.read("a", ROOMY, Span::Head).await.is_none());
    let create = Read { channel: "a".into(), span: EVERYTHING, retention: ROOMY, create: true };
    let empty = stores.one.read(create.clone()).await.unwrap().unwrap().head;
    assert_eq!(empty.position, Position { offset: 0, stamp: empty.born });
    assert_eq!(stores.other.read(create).await.unwrap().unwrap().head, empty);

    let named =
        NewEvent { body: Body::new(Some("typed".into()), to_raw_value("é\n").unwrap()), ..event("") };
    let mut outcomes = stores.append("a", ROOMY, vec![event("one"), named]).await;
    outcomes.extend(stores.append("a", ROOMY, vec![event("three")]).await);

    let page = stores.read("a", ROOMY, EVERYTHING).await.unwrap();
    assert_eq!(page.records.len(), 3);
    let mut previous = empty.position;
    for (record, outcome) in page.records.iter().zip(outcomes) {
        assert_eq!((record.previous, record.position), (previous, position(outcome)));
        assert!(record.position.offset == previous.offset + 1 && record.position.stamp > previous.stamp);
        previous = record.position;
    }
    assert_eq!(page.head, Head { position: previous, ..empty });
    assert_eq!(page.records[1].body.to_json(), r#"{"event":"typed","data":"é\n"}"#);
}

async fn concurrent_appends_get_each_offset_once(stores: Stores) {
    let appends = (0..200).map(|index| {
        let store = if index % 2 == 0 { &stores.one } else { &stores.other };
        store.append(Append::new("a".into(), vec![event("first"), event("second")], ROOMY))
    });
    for outcomes in futures::future::try_join_all(appends).await.unwrap() {
        assert_eq!(position(outcomes[0]).offset + 1, position(outcomes[1]).offset);
    }
    assert_eq!(stores.offsets("a", EVERYTHING).await, Vec::from_iter(1..=400));
}

async fn concurrent_appends_keep_their_own_channels_keys_and_bounds(stores: Stores) {
    let retentions = [ROOMY, Retention { events: 1, ..ROOMY }];
    let appends = (0..600).map(|index| {
        let events = vec![keyed(&index.to_string()), event("plain"), keyed(&index.to_string())];
        stores.one.append(Append::new((index % 4).to_string().into(), events, retentions[index % 2]))
    });
    for outcomes in futures::future::try_join_all(appends).await.unwrap() {
        assert_eq!(position(outcomes[0]).offset + 1, position(outcomes[1]).offset);
        assert_eq!(outcomes[2], Appended::Duplicate(position(outcomes[0])));
    }
    for (roomy, tight) in [("0", "1"), ("2", "3")] {
        assert_eq!(stores.offsets(roomy, EVERYTHING).await, Vec::from_iter(1..=300));
        let kept = stores.offsets(tight, EVERYTHING).await;
        assert!(kept.len() <= 101 && kept.ends_with(&[300]), "{kept:?}");
    }
}

async fn a_repeated_key_gets_the_first_answer_even_after_the_end(stores: Stores) {
    let outcomes = stores.append("a", ROOMY, vec![keyed("k"), keyed("k"), last(), keyed("late")]).await;
    let first = position(outcomes[0]);
    assert_eq!((outcomes[1], outcomes[3]), (Appended::Duplicate(first), Appended::Refused));

    let again = stores.other.append(Append::new("a".into(), vec![keyed("k"), keyed("late")], ROOMY)).await;
    assert_eq!(again.unwrap(), [Appended::Duplicate(first), Appended::Refused]);
    assert_eq!(position(stores.append("b", ROOMY, vec![keyed("k")]).await[0]).offset, 1);
    let page = stores.read("a", ROOMY, EVERYTHING).await.unwrap();
    assert!(page.head.ended && page.records.len() == 2 && page.records[1].end);
}

async fn a_page_stops_at_either_limit_but_is_never_empty(stores: Stores) {
    let outcomes = stores.append("a", ROOMY, vec![event(&"x".repeat(1000)); 300]).await;
    let after = |offset: usize, events, bytes| Span::After {
        stamp: position(outcomes[offset - 1]).stamp,
        events,
        bytes,
    };
    assert_eq!(stores.offsets("a", after(10, 3, 1 << 20)).await, [11, 12, 13]);
    assert_eq!(stores.offsets("a", after(10, 100, 2500)).await, [11, 12, 13]);
    assert_eq!(stores.offsets("a", after(10, 100, 1)).await, [11]);
    assert_eq!(stores.offsets("a", after(100, 1000, 1 << 20)).await, Vec::from_iter(101..=300));
    assert_eq!(stores.offsets("a", after(300, 100, 1 << 20)).await, [0; 0]);
}

async fn pages_of_large_events_stop_at_the_same_limits_whatever_their_sizes(stores: Stores) {
    let sizes = [200_000, 200_000, 10, 10, 10, 70_000, 70_000, 200_000, 200_000, 10];
    let outcomes = stores.append("a", ROOMY, sizes.map(|size| event(&"x".repeat(size))).into()).await;
    let after = |offset: usize, events| Span::After {
        stamp: position(outcomes[offset - 1]).stamp,
        events,
        bytes: 128 << 10,
    };
    for (offset, last) in [(1, 2), (2, 7), (5, 7), (6, 8), (7, 8), (9, 10), (10, 10)] {
        let expected = Vec::from_iter(offset as u64 + 1..=last);
        assert_eq!(stores.offsets("a", after(offset, 100)).await, expected, "after {offset}");
    }
    assert_eq!(stores.offsets("a", after(2, 1)).await, [3]);
    assert_eq!(stores.offsets("a", after(2, 3)).await, [3, 4, 5]);
}

/// Redis guesses from the mean size how many events fill a page. That is too many at first here, and then too few.
async fn pages_of_small_events_stop_at_the_same_limits_whatever_their_sizes(stores: Stores) {
    let runs = [(10, 20_000), (60, 10), (10, 50_000), (120, 10)];
    let events = runs.into_iter().flat_map(|(count, size)| vec![event(&"x".repeat(size)); count]);
    let outcomes = stores.append("a", ROOMY, events.collect()).await;
    for (offset, last) in [(1, 8), (10, 73), (77, 80), (78, 178), (120, 200)] {
        let span = Span::After { stamp: position(outcomes[offset - 1]).stamp, events: 100, bytes: 128 << 10 };
        let expected = Vec::from_iter(offset as u64 + 1..=last);
        assert_eq!(stores.offsets("a", span).await, expected, "after {offset}");
    }
}

async fn the_position_before_the_last_n_is_found_or_else_that_before_the_oldest(stores: Stores) {
    for (channel, kept) in [("whole", 50), ("trimmed", 40)] {
        let mut positions = Vec::new();
        for batch in [1, 30, 1, 1, 17] {
            let events = vec![event("x"); batch];
            let outcomes = stores.append(channel, Retention { events: kept, ..ROOMY }, events).await;
            positions.extend(outcomes.into_iter().map(position));
        }
        let born = stores.read(channel, ROOMY, Span::Head).await.unwrap().head.born;
        positions.insert(0, Head::new(born).position);
        for count in (1..=55).chain([u64::MAX]) {
            let page = stores.read(channel, ROOMY, Span::BeforeLast(count)).await.unwrap();
            assert_eq!(page.start, Some(positions[50 - count.min(kept as u64) as usize]), "last:{count}");
            assert!(page.records.is_empty());
        }
        assert_eq!(stores.offsets(channel, Span::Newest).await, [50]);
    }
}

async fn the_newest_events_are_kept_up_to_each_bound(stores: Stores) {
    // Each body is `{"data":"…"}`: 100 bytes.
    let hundred_bytes = event(&"x".repeat(89));
    for _ in 0..30 {
        stores.append("count", Retention { events: 7, ..ROOMY }, vec![hundred_bytes.clone()]).await;
        stores.append("bytes", Retention { bytes: 500, ..ROOMY }, vec![hundred_bytes.clone()]).await;
        stores.append("tiny", Retention { bytes: 1, ..ROOMY }, vec![hundred_bytes.clone(); 2]).await;
    }
    assert_eq!(stores.offsets("count", EVERYTHING).await, Vec::from_iter(24..=30));
    assert_eq!(stores.offsets("bytes", EVERYTHING).await, Vec::from_iter(26..=30));
    assert_eq!(stores.offsets("tiny", EVERYTHING).await, [60]);
}

async fn an_array_trims_exactly_the_bytes_that_must_go_whatever_their_sizes(stores: Stores) {
    const KEPT_BYTES: usize = 20_000;
    let mut sizes = Vec::new();
    for (size, count) in
        [(100, 250), (100, 70), (3000, 2), (20, 300), (900, 9), (100, 1), (100, 150), (5000, 3)]
    {
        let events = vec![event(&"x".repeat(size - r#"{"data":""}"#.len())); count];
        stores.append("a", Retention { bytes: KEPT_BYTES, ..ROOMY }, events).await;
        sizes.extend(vec![size; count]);
        let fits = |first: &usize| sizes[first - 1..].iter().sum::<usize>() <= KEPT_BYTES;
        let kept = (1..=sizes.len()).filter(fits).map(|offset| offset as u64);
        assert_eq!(stores.offsets("a", EVERYTHING).await, Vec::from_iter(kept), "after {count} of {size}");
    }
}

/// The same, with arrays that Redis gets as transactions, between small ones that it gets as scripts.
async fn large_arrays_trim_exactly_too(stores: Stores) {
    let retention = Retention { events: 12, bytes: 1_500_000, ..ROOMY };
    let arrays =
        [(200_000, 3), (100, 2), (150_000, 7), (250_000, 16), (100, 1), (50_000, 11), (1_600_000, 1)];
    let mut sizes = Vec::new();
    for (size, count) in arrays.into_iter().chain([(300_000, 2), (900_000, 1), (1000, 1)]) {
        let events = vec![event(&"x".repeat(size - r#"{"data":""}"#.len())); count];
        stores.append("a", retention, events).await;
        sizes.extend(vec![size; count]);
        let fits =
            |kept: &[usize]| kept.len() == 1 || (kept.len() <= 12 && kept.iter().sum::<usize>() <= 1_500_000);
        let kept = (1..=sizes.len()).filter(|first| fits(&sizes[first - 1..])).map(|offset| offset as u64);
        assert_eq!(stores.offsets("a", EVERYTHING).await, Vec::from_iter(kept), "after {count} of {size}");
    }
}

async fn large_appends_and_small_ones_in_between_form_one_chain(stores: Stores) {
    let follower = listen(&stores.other, "a").await;
    let (large, is_done) = (vec![event(&"x".repeat(200_000)); 3], AtomicBool::new(false));
    let large_ones = async {
        for _ in 0..20 {
            let outcomes = stores.append("a", ROOMY, large.clone()).await;
            assert_eq!(position(outcomes[0]).offset + 2, position(outcomes[2]).offset);
        }
        is_done.store(true, Relaxed);
    };
    let small_ones = async |store: &Arc<dyn Store>| {
        let mut count = 0;
        while !is_done.load(Relaxed) && count < 2000 {
            store.append(Append::new("a".into(), vec![event("x")], ROOMY)).await.unwrap();
            count += 1;
        }
        count
    };
    let ((), near, far) = tokio::join!(large_ones, small_ones(&stores.one), small_ones(&stores.other));

    let records = stores.read("a", ROOMY, EVERYTHING).await.unwrap().records;
    assert!(records.iter().map(|record| record.position.offset).eq(1..=60 + near + far));
    assert!(records.windows(2).all(|pair| pair[1].previous == pair[0].position));
    until("the follower has heard all", async || follower.heard.lock().len() >= records.len()).await;
    assert!(records.iter().map(|record| &record.position).eq(follower.heard.lock().iter()));
}

/// A repeated key leaves an array to Redis's script, and the other node can void its transaction.
async fn large_appends_form_one_chain_with_repeats_and_beside_each_other(stores: Stores) {
    let data = "x".repeat(200_000);
    let body = Body { event: Some("\"null}".into()), sub: Some("ann".into()), ..event(&data).body };
    let large = |key: Option<&str>| NewEvent {
        idempotency_key: key.map(Into::into),
        body: body.clone(),
        ..event("")
    };
    let array = || vec![large(None), large(Some("k")), large(None)];
    let mut outcomes = stores.append("a", ROOMY, array()).await;
    outcomes.extend(stores.append("a", ROOMY, array()).await);
    let at_once = [&stores.one, &stores.other, &stores.one, &stores.other]
        .map(|store| store.append(Append::new("a".into(), vec![large(None); 3], ROOMY)));
    outcomes.extend(futures::future::try_join_all(at_once).await.unwrap().concat());
    outcomes.extend(stores.append("a", ROOMY, vec![large(None), large(None), large(None), last()]).await);

    assert_eq!(outcomes.remove(4), Appended::Duplicate(position(outcomes[1])));
    let page = stores.read("a", ROOMY, EVERYTHING).await.unwrap();
    let mut positions: Vec<_> = outcomes.into_iter().map(position).collect();
    positions.sort_by_key(|position| position.offset);
    assert!(page.records.iter().map(|record| record.position).eq(positions));
    assert!(page.records.windows(2).all(|pair| pair[1].previous == pair[0].position));
    let (end, others) = page.records.split_last().unwrap();
    assert!(end.end && others.iter().all(|record| record.body.to_json() == body.to_json()));
    let total_bytes: usize = page.records.iter().map(|record| record.body.to_json().len()).sum();
    assert_eq!(page.mean_event_bytes, total_bytes / page.records.len());
}

async fn old_events_go_at_the_next_publish(stores: Stores) {
    let brief = Retention { age: Duration::from_secs(2), ..ROOMY };
    let first = position(stores.append("a", ROOMY, vec![event("old")]).await[0]);
    until("it is old", async || crate::clock::unix_micros() > first.stamp + 2_000_000).await;
    assert_eq!(stores.offsets("a", EVERYTHING).await, [1]);
    stores.append("a", brief, vec![event("new")]).await;
    assert_eq!(stores.offsets("a", EVERYTHING).await, [2]);
}

async fn the_head_outlives_the_events_and_then_begins_anew(stores: Stores) {
    let brief = Retention { age: Duration::from_millis(50), ..ROOMY };
    let end = position(stores.append("kept", brief, vec![last()]).await[0]);
    until("the events are gone", async || stores.offsets("kept", EVERYTHING).await.is_empty()).await;
    let head = stores.read("kept", brief, Span::Head).await.unwrap().head;
    assert!(head.ended && head.position == end);

    // A refused publish is no use of the channel, so asking this way does not keep it alive.
    let forgetful = Retention { cursor_ttl: Duration::from_millis(100), ..brief };
    let end = position(stores.append("forgotten", forgetful, vec![last()]).await[0]);
    until("the end is forgotten", async || {
        stores.append("forgotten", ROOMY, vec![event("x")]).await != [Appended::Refused]
    })
    .await;
    let head = stores.read("forgotten", ROOMY, Span::Head).await.unwrap().head;
    assert!(head.position.offset == 1 && head.born > end.stamp);
}

async fn reading_keeps_a_head_alive(stores: Stores) {
    let brief = Retention { age: Duration::from_secs(2), cursor_ttl: Duration::from_secs(2), ..ROOMY };
    let first = position(stores.append("a", brief, vec![event("x")]).await[0]);
    until("two lifetimes have passed", async || {
        assert_eq!(stores.read("a", brief, Span::Head).await.unwrap().head.position, first);
        crate::clock::unix_micros() > first.stamp + 4_000_000
    })
    .await;
}

async fn only_an_idle_channel_takes_a_conditional_append(stores: Stores) {
    let if_idle = async |idle| {
        let append = Append { only_if_idle: Some(idle), ..Append::new("a".into(), vec![last()], ROOMY) };
        stores.one.append(append).await.unwrap()[0]
    };
    assert_eq!(if_idle(Duration::from_millis(1)).await, Appended::Refused);
    stores.append("a", ROOMY, vec![event("x")]).await;
    assert_eq!(if_idle(HOUR).await, Appended::Refused);
    until("it is idle", async || if_idle(Duration::from_millis(20)).await != Appended::Refused).await;
    assert_eq!(stores.offsets("a", EVERYTHING).await, [1, 2]);
}

async fn a_key_is_looked_up_without_a_write(stores: Stores) {
    assert_eq!(stores.other.position_of("a", "k").await.unwrap(), None);
    assert!(stores.read("a", ROOMY, Span::Head).await.is_none());
    let stored = position(stores.append("a", ROOMY, vec![event("x"), keyed("k"), last()]).await[1]);
    assert_eq!(stores.other.position_of("a", "k").await.unwrap(), Some(stored));
    for (channel, key) in [("a", "other"), ("b", "k")] {
        assert_eq!(stores.other.position_of(channel, key).await.unwrap(), None);
    }
}

async fn awkward_names_stay_apart(stores: Stores) {
    let names = ["a", "A", "}x", "{a}", "%7Ba%7D", "a}:log", "a b", "'; --", "é"];
    for name in names {
        stores
            .append(name, ROOMY, vec![NewEvent { idempotency_key: Some("}{k}{".into()), ..event(name) }])
            .await;
    }
    for name in names {
        let records = stores.read(name, ROOMY, EVERYTHING).await.unwrap().records;
        let data: Vec<String> =
            records.iter().map(|record| serde_json::from_str(record.body.data.get()).unwrap()).collect();
        assert_eq!(data, [name]);
    }
}

on_every_store! {
    events_form_a_chain_from_an_empty_head,
    concurrent_appends_get_each_offset_once,
    concurrent_appends_keep_their_own_channels_keys_and_bounds,
    a_repeated_key_gets_the_first_answer_even_after_the_end,
    a_page_stops_at_either_limit_but_is_never_empty,
    the_position_before_the_last_n_is_found_or_else_that_before_the_oldest,
    the_newest_events_are_kept_up_to_each_bound,
    an_array_trims_exactly_the_bytes_that_must_go_whatever_their_sizes,
    large_arrays_trim_exactly_too,
    pages_of_large_events_stop_at_the_same_limits_whatever_their_sizes,
    pages_of_small_events_stop_at_the_same_limits_whatever_their_sizes,
    large_appends_and_small_ones_in_between_form_one_chain,
    large_appends_form_one_chain_with_repeats_and_beside_each_other,
    old_events_go_at_the_next_publish,
    the_head_outlives_the_events_and_then_begins_anew,
    reading_keeps_a_head_alive,
    only_an_idle_channel_takes_a_conditional_append,
    a_key_is_looked_up_without_a_write,
    awkward_names_stay_apart,
}
