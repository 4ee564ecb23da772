// What the admin API answers, as far as the console reads it.

/**
 * @template T
 * @typedef {{ items: T[], next: string | null, total: number }} Listing
 */

/**
 * @typedef {{
 *   version: string, started_at: number, now: number, memory_bytes: number, global_max_size: number,
 *   address_count: number, queue_count: number, connection_count: number, consumer_count: number,
 *   message_count: number, added_count: number, acknowledged_count: number,
 *   journal: { backend: string, bytes: number, sync_count: number, sync_micros: number },
 *   disk: { free_bytes: number, min_disk_free: number, full: boolean, page_file_bytes: number },
 * }} Broker
 *
 * @typedef {{
 *   kind: string, severity: "critical" | "warning" | "info", address: string | null, bridge: string | null,
 *   since: number | null, detail: string,
 * }} Alarm
 *
 * @typedef {{
 *   name: string, queues: string[], policy: string, message_count: number, size_bytes: number,
 *   memory_bytes: number, paging: boolean, paged_messages: number, paged_bytes: number, page_file_bytes: number,
 *   retained_messages: number, retained_bytes: number, first_offset: number | null, next_offset: number,
 *   max_size_bytes: number, max_size_messages: number | null, limit_bytes: number | null,
 *   limit_messages: number | null, blocked: boolean, blocked_by_hand: boolean, blocked_ms: number, alarms: Alarm[],
 *   full_by: string | null, routed_count: number, dropped_count: number, rejected_count: number,
 *   unrouted_count: number, duplicate_count: number,
 * }} Address
 *
 * @typedef {{
 *   name: string, address: string, routing_type: string, temporary: boolean, paused: boolean, filter: string | null,
 *   max_consumers: number | null, exclusive: boolean, purge_on_no_consumers: boolean, last_value_key: string | null,
 *   non_destructive: boolean, ring_size: number | null, message_count: number, delivering_count: number,
 *   scheduled_count: number, consumer_count: number, oldest_message_age_ms: number | null,
 *   oldest_message_holder: Consumer | null, added_count: number, acknowledged_count: number,
 *   redelivered_count: number, dead_lettered_count: number, purged_count: number, expired_count: number,
 *   replaced_count: number, displaced_count: number, moved_count: number,
 * }} Queue
 *
 * @typedef {{
 *   offset: number, headers: Record<string, string>, body: string | null, body_encoding: "text" | "base64" | null,
 *   body_size: number, body_truncated: boolean, state: "ready" | "scheduled" | "delivering",
 *   delivery_count: number, consumer: string | null, received_at: number, deliver_at: number | null,
 * }} Message
 *
 * @typedef {{
 *   id: number, protocol: string, peer: string, client_id: string | null, opened_at: number, consumer_count: number,
 *   transaction_count: number, delivering_count: number, sent_count: number, blocked: boolean, blocked_on: string[],
 *   user: string | null,
 * }} Connection
 *
 * @typedef {{
 *   id: string, connection: number, protocol: string, peer: string, client_id: string | null, queue: string,
 *   selector: string | null, browser: boolean, delivering_count: number, delivered_count: number,
 *   oldest_message_age_ms: number | null,
 * }} Consumer
 *
 * @typedef {{
 *   id: string, connection: number, peer: string, client_id: string | null, age_ms: number, sent_count: number,
 *   sent_bytes: number, acknowledged_count: number,
 * }} Transaction
 *
 * @typedef {{ producer_id: string, epoch: number, last_sequence: number, last_sent_at: number }} Producer
 *
 * @typedef {{
 *   name: string, queue: string, url: string, address: string,
 *   state: "connecting" | "connected" | "blocked" | "retrying", lag: number, oldest_message_age_ms: number | null,
 *   last_error: string | null, last_error_at: number | null, forwarded_count: number, failure_count: number,
 * }} Bridge
 *
 * @typedef {{
 *   name: string, role: "leader" | "follower" | "learner", peer: string, zone: string | null, up: boolean,
 *   lag: number | null,
 * }} ClusterNode
 *
 * @typedef {{ node: string | null, leader: string | null, nodes: ClusterNode[], warnings: string[] }} Cluster
 *
 * @typedef {string | number | boolean} Value
 * @typedef {{ value: Value, match: string | null, source: "default" | "file" | "api" }} Explained
 * @typedef {Record<string, Explained>} Settings
 */

/**
 * A part of the screen. It is built once, and `refresh` brings it up to date with the broker and the URL.
 * @typedef {{ element: HTMLElement, refresh: () => Promise<unknown> }} View
 */

export {};
