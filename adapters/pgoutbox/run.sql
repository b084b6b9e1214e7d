
-- The functions of a run. One that takes locks returns almost nothing: a client that stopped
-- reading would keep the locks, and block its own takeover.

-- It returns false for a member that has been removed.
create function {schema}.renew(p_member bigint, p_lease_ms bigint, p_join boolean) returns boolean {plain} as $$
begin
	insert into boot select now() where not exists (select from boot) on conflict do nothing;
	insert into members select p_member, p_lease_ms * interval '1 ms', now() where p_join on conflict do nothing;
	update members set renewed = clock_timestamp() where id = p_member;
	return found;
end $$;

create function {schema}.leave(p_member bigint) returns void {plain} as $$
begin
	delete from members where id = p_member;
	update shards set member = null where member = p_member;
end $$;

-- While a transaction has passed the fence, its member cannot be removed.
create function {schema}.fence(p_member bigint) returns void {plain} as $$
begin
	perform from members where id = p_member for key share;
	if not found then
		raise 'the lease has been lost' using errcode = 'RP001';
	end if;
end $$;

-- It removes members whose lease has ended, gives up some shards, and takes free ones. It
-- returns the member's shards, and how many of them it should have.
create function {schema}.balance(p_member bigint, p_release smallint[], p_now bigint)
	returns table (o_shard smallint, o_suspect_id bigint, o_suspect_due bigint, o_share integer) {plain} as $$
declare
	-- No member could renew its lease while the server was down.
	up timestamptz := greatest(pg_postmaster_start_time(), coalesce((select at from boot), now()));
	share integer;
begin
	perform fence(p_member), totals();
	with gone as (
		delete from members where id in (
			select id from members where id <> p_member and greatest(renewed, up) + lease < now() for update skip locked
		) returning id)
	update shards set member = null, suspect_id = last_id(), suspect_due = p_now where member in (select id from gone);
	update shards set member = null where member = p_member and shard = any (p_release);

	select 64 / count(*) + (count(*) filter (where id < p_member) < 64 % count(*))::integer into share from members;
	update shards set member = p_member where shard = any (array(
		select shard from shards where member is null order by shard
		limit greatest(share - (select count(*) from shards where member = p_member), 0) for update skip locked));
	return query select shard, suspect_id, suspect_due, share from shards where member = p_member;
end $$;

create function {schema}.saved_groups(p_shards smallint[]) returns setof {schema}.groups stable {plain} as $$
begin
	return query select * from groups where shard = any (p_shards);
end $$;

-- It deletes the dead letters of a key that are older than an item, and counts them.
create function {schema}.drop_letters(p_key bytea, p_id bigint) returns bigint {pinned} as $$
declare
	ids bigint[] := array(select id from dead where key between p_key and p_key and id < p_id order by key, id);
begin
	return case when ids = '{}' then 0 else purge(ids, 0) end;
end $$;

-- To call it again with the same arguments changes nothing. It joins nothing with items, since
-- that could be planned from the wrong side.
create function {schema}.commit(p_member bigint, p_now bigint, p_dedupe boolean, p_done bigint[], p_changes jsonb) returns void {pinned} as $$
declare
	saves jsonb := p_changes -> 'saves';
	r record;
	done_keys bytea[];
	done_ids bigint[];
	dead_key bytea;
	pending bigint;
	died bigint := 0;
begin
	perform fence(p_member);
	with gone as (delete from items where id = any (p_done) returning id, key)
	select -count(*), array_agg(key) filter (where p_dedupe), array_agg(id) filter (where p_dedupe) into pending, done_keys, done_ids from gone;
	perform drop_letters(k, i) from unnest(done_keys, done_ids) u (k, i) where k is not null;

	update items set (priority, marks, error, attempts, probes, strikes, backoffs, extra, began, due, hint, previous, xid) = (
		select x.priority, x.marks, x.error, p[1], p[2], p[3], p[4], p[5] > 0, p[6], greatest(p[7], not_before), p[8], p[9], null::xid8
		from jsonb_to_record(saves -> id::text) x (priority bigint, marks smallint, error text, p bigint[]))
	where id = any (array(select jsonb_object_keys(saves)::bigint));
	for r in select key::bigint id, x.* from jsonb_each(p_changes -> 'dead'), jsonb_to_record(value) x (p bigint[], outcome text, error text) loop
		with gone as (delete from items where id = r.id returning *)
		insert into dead select id, priority, not_before, deadline, p_now, r.p[1], shard, grp, key, r.outcome, r.error, data from gone
		returning key into dead_key;
		died := died + found::integer;
		continue when dead_key is null;
		perform free_keys(array[dead_key], p_now);
		perform drop_letters(dead_key, r.id) where p_dedupe;
	end loop;
	for r in select decode(grp, 'base64') grp, shard, saved, hint, down
		from jsonb_to_recordset(p_changes -> 'groups') x (grp text, shard smallint, saved bigint, hint bigint, down bigint)
	loop
		delete from groups where grp = r.grp;
		insert into groups select r.grp, r.shard, r.saved, r.hint, r.down where r.hint > p_now or r.down > 0;
	end loop;
	insert into counts select pending - died, died where pending <> 0 or died <> 0;
end $$;

-- Under Dedupe, it leaves each key its newest item, with what that inherits.
create function {schema}.supersede(p_member bigint, p_now bigint, p_keys bytea[]) returns void {pinned} as $$
declare
	k bytea;
	ids bigint[];
	n record;
	o record;
	removed bigint := 0;
begin
	perform fence(p_member);
	foreach k in array p_keys loop
		ids := array(select id from items where key between k and k order by key desc, id desc);
		select id, due, hint, backoffs, previous, priority into n from items where id = ids[1] for update;
		continue when not found;
		perform drop_letters(k, n.id);
		continue when cardinality(ids) = 1;
		for o in delete from items where id = any (ids[2:]) returning due, not_before, hint, attempts, probes, backoffs, previous, priority, began loop
			removed := removed + 1;
			continue when o.attempts = 0 and o.began > 0; -- Its last call returned Again.
			n.priority := greatest(n.priority, o.priority);
			if o.due > greatest(o.not_before, n.due) then
				n.due := o.due;
				n.hint := o.hint;
			end if;
			if o.previous > 0 then
				n.previous := o.previous;
				n.backoffs := coalesce(nullif(o.backoffs, 0), o.attempts - o.probes);
			end if;
		end loop;
		-- It queues among the retries. Behind the fresh items, a key that changes often would never reach the front.
		update items set due = coalesce(nullif(n.due, 0), p_now), hint = n.hint, backoffs = n.backoffs, previous = n.previous, priority = n.priority
		where id = n.id;
	end loop;
	insert into counts values (-removed, 0);
end $$;

-- It returns what has happened since a snapshot, in rows of these kinds:
--   0  the new snapshot, and in o_due the server's start
--   1  a queue, and its first row that has been put, changed, or come due
--   2  the last row that has come due, if there may be more
--   3  a key with a newer item, under Dedupe
--   4  an ID for RetryNow;  5  one that was canceled;  6  a key that has lost an item
--   7  when the next row of any shard is due, or reaches its deadline
create function {schema}.poll(p_since text, p_shards smallint[], p_now bigint, p_after_due bigint, p_after_id bigint, p_dedupe boolean)
	returns table (o_kind integer, o_shard smallint, o_name bytea, o_priority bigint, o_due bigint, o_id bigint, o_snapshot text) stable {pinned} as $$
declare
	-- A transaction is news if it had not begun by the last snapshot, or had not ended.
	snapshot pg_snapshot := pg_current_snapshot();
	since pg_snapshot := coalesce(p_since::pg_snapshot, snapshot);
	low xid8 := pg_snapshot_xmax(since);
	high xid8 := pg_snapshot_xmax(snapshot);
	ended xid8[] := array(select x from pg_snapshot_xip(since) x where pg_visible_in_snapshot(x, snapshot));
begin
	return query with changed as (
		(select shard, grp, priority, due, id, key from items where xid >= low and xid < high order by xid)
		union all (select shard, grp, priority, due, id, key from items where xid = any (ended) and xid is not null order by xid)
	), came_due as (
		select shard, grp, priority, due, id from items
		where due > 0 and (due, id) > (p_after_due, p_after_id) and due <= p_now order by due, id limit 2000
	), told as (
		(select * from notices where xid >= low and xid < high order by xid) union all (select * from notices where xid = any (ended) order by xid)
	)
	select 0, 0::smallint, ''::bytea, 0::bigint, coalesce((select extract(epoch from at) * 1000000 from boot), 0)::bigint, 0::bigint, snapshot::text
	union all select 1, shard, grp, priority, min(due), min(id), ''
		from (select shard, grp, priority, due, id from changed where due <= p_now union all select * from came_due) r
		where shard = any (p_shards) group by shard, grp, priority, due > 0
	union all (select 2, shard, '', 0, due, id, '' from came_due offset 1999)
	union all select 3, shard, key, 0, 0, 0, '' from changed c where p_dedupe and key is not null and shard = any (p_shards) and (
		(select id from items where key between c.key and c.key order by key, id offset 1 limit 1) is not null
		or (select id from dead where key between c.key and c.key order by key, id limit 1) is not null)
	union all select 4 + canceled::integer, 0::smallint, '', 0, 0, unnest(ids), '' from told
	union all select 6, 0::smallint, unnest(keys), 0, 0, 0, '' from told
	union all (select 7, shard, '', 0, due, 0, '' from items where due > 0 and due > p_now order by due limit 1)
	union all (select 7, shard, '', 0, deadline, 0, '' from items where deadline > 0 and deadline > p_now order by deadline limit 1);
end $$;

-- It returns the first row of each of the next 1,000 queues of some shards, from a position on.
create function {schema}.queues(p_shards smallint[], p_shard smallint, p_group bytea, p_priority bigint, p_due bigint)
	returns table (o_shard smallint, o_group bytea, o_priority bigint, o_due bigint, o_id bigint) stable {pinned} as $$
begin
	for n in 1..1000 loop
		select shard, grp, priority, due, id into o_shard, o_group, o_priority, o_due, o_id from items
		where shard >= 0 and (shard, grp, priority, due) >= (p_shard, p_group, p_priority, p_due) order by shard, grp, priority, due, id limit 1;
		exit when not found;
		if o_shard = any (p_shards) then
			return next;
			select o_shard, o_group, o_priority, case when o_due = 0 then 1 else 9223372036854775807 end into p_shard, p_group, p_priority, p_due;
		else
			select o_shard + 1, '', -9223372036854775808, 0 into p_shard, p_group, p_priority, p_due;
		end if;
	end loop;
end $$;

create function {schema}.heads(p_keys bytea[])
	returns table (o_key bytea, o_shard smallint, o_group bytea, o_priority bigint, o_due bigint, o_id bigint) stable {pinned} as $$
begin
	return query select k, i.* from unnest(p_keys) k,
		lateral (select shard, grp, priority, due, id from items where key between k and k order by key, id limit 1) i;
end $$;

create function {schema}.newest(p_shards smallint[], p_group bytea, p_priority bigint) returns bigint stable {pinned} as $$
begin
	return (select coalesce(max(id), 0) from unnest(p_shards) s, lateral (select id from items
		where shard >= 0 and shard = s and grp = p_group and priority = p_priority and due <= 0 order by due desc, id desc limit 1) i);
end $$;

create function {schema}.late(p_shards smallint[], p_now bigint, p_skip bigint[]) returns bigint[] stable {pinned} as $$
begin
	return array(select id from items where deadline > 0 and deadline <= p_now and shard = any (p_shards) and id <> all (p_skip) order by deadline limit 512);
end $$;

create function {schema}.held(p_shard smallint, p_group bytea, p_before bigint, p_now bigint, p_skip bigint[]) returns bigint[] stable {pinned} as $$
begin
	return array(select id from items where shard >= 0 and shard = p_shard and grp = p_group and since <= p_before and due <= p_now
		and id <> all (p_skip) and (key is null or head(key) = id) order by priority, due, id limit 512);
end $$;

-- It reads the rows with some IDs, as cursor 0, and then a page for each cursor. o_head is the first
-- ID of a row's key, or 0 if Dedupe has yet to replace that. o_fits is false past p_bytes. Only a
-- row that fits has data, and unless p_any, only one that is first.
create function {schema}.read(p_ids bigint[], p_any boolean, p_dedupe boolean, p_bytes bigint, p_now bigint,
	p_shards smallint[], p_groups bytea[], p_priorities bigint[], p_dues bigint[], p_from_ids bigint[], p_limits integer[])
	returns table (o_cursor bigint, o_head bigint, o_fits boolean, o_shard smallint, o_group bytea, o_key bytea, o_priority bigint,
	o_not_before bigint, o_deadline bigint, o_since bigint, o_marks smallint, o_id bigint, o_data bytea, o_error text, o_progress bigint[]) stable {pinned} as $$
begin
	return query with page as (
		select 0::bigint c, *, progress_of(items) progress from items where id = any (p_ids) and (p_any or due <= p_now)
		union all select u.c, i.* from unnest(p_shards, p_groups, p_priorities, p_dues, p_from_ids, p_limits) with ordinality u (s, g, p, d, f, n, c),
			lateral (select *, progress_of(items) from items where shard >= 0 and shard = s and grp = g and priority = p and (due, id) >= (d, f)
				and due <= case when d = 0 then 0 else p_now end order by due, id limit n) i
	), judged as (
		select *, case
			when key is null or p_any then id
			when p_dedupe and (select k.id from items k where k.key between r.key and r.key order by k.key desc, k.id desc limit 1) <> id then 0
			else (select k.id from items k where k.key between r.key and r.key order by k.key, k.id limit 1) end head
		from page r offset 0
	), weighed as (
		select *, coalesce(sum(octet_length(data)) filter (where head = id) over (rows between unbounded preceding and 1 preceding), 0) < p_bytes fits from judged
	)
	select c, head, fits, shard, grp, key, priority, not_before, deadline, since, marks, id, case when fits and head = id then data end, error, progress
	from weighed;
end $$;
