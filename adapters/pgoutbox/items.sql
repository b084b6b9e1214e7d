
-- The functions that any replica calls. Their settings fix their plans: the tables swing between
-- empty and huge far quicker than their statistics follow. For the same reason, a key is
-- found with BETWEEN and ORDER BY, which only its own index can serve.

create function {schema}.put(p_now bigint, p_shards smallint[], p_groups bytea[], p_keys bytea[], p_priorities bigint[],
	p_not_before bigint[], p_deadlines bigint[], p_data bytea[]) returns void {pinned} as $$
begin
	insert into items (shard, grp, key, priority, due, since, not_before, deadline, data)
	select s, coalesce(g, ''), k, coalesce(p, 0), coalesce(n, 0), greatest(n, p_now), coalesce(n, 0), coalesce(d, 0), coalesce(v, '')
	from unnest(p_shards, p_groups, p_keys, p_priorities, p_not_before, p_deadlines, p_data) u (s, g, k, p, n, d, v);
	insert into counts values (cardinality(p_shards), 0);
end $$;

create function {schema}.totals(out o_pending bigint, out o_dead bigint) {plain} as $$
declare
	parts bigint;
begin
	select coalesce(sum(pending), 0), coalesce(sum(dead), 0), count(*) into o_pending, o_dead, parts from counts;
	if parts > 100 then
		with gone as (delete from counts where ctid = any (array(select ctid from counts for update skip locked)) returning *)
		insert into counts select coalesce(sum(pending), 0), coalesce(sum(dead), 0) from gone;
	end if;
end $$;

create function {schema}.backlog(p_now bigint, p_shards smallint[], p_groups bytea[], out o_waiting bigint, out o_ready bigint) stable {pinned} as $$
begin
	select count(*) into o_waiting from (select from items where due > 0 and due > p_now order by due) i;
	select count(*) into o_ready from unnest(p_shards, p_groups) u (s, g),
		lateral (select from items where shard >= 0 and shard = s and grp = g and due <= p_now order by priority) i;
end $$;

create function {schema}.last_id() returns bigint stable {pinned} as $$
begin
	return greatest((select max(id) from items), (select max(id) from dead), 0);
end $$;

-- It packs a row's progress into one column, which is null for a fresh row: each column of a result
-- has a cost. With no settings of its own, it is inlined.
create function {schema}.progress_of(i {schema}.items) returns bigint[] immutable language sql
return case when i.due > 0 or i.began > 0 then array[i.attempts, i.probes, i.strikes, i.backoffs, i.extra::integer, i.began, i.due, i.hint, i.previous] end;

-- A page ends at 512 rows, or once it has a megabyte.
create function {schema}.list(p_dead boolean, p_after bigint, p_last bigint)
	returns table (id bigint, data bytea, error text, progress bigint[], outcome text, ended bigint) stable {pinned} as $$
declare
	bytes bigint := 0;
begin
	for id, data, error, progress, outcome, ended in
		(select i.id, i.data, i.error, progress_of(i), '', 0
			from items i where not p_dead and i.id > p_after and i.id <= p_last order by i.id limit 512)
		union all
		(select d.id, d.data, d.error, array[d.attempts, 0, 0, 0, 0, 0, 0, 0, 0], d.outcome, d.ended
			from dead d where p_dead and d.id > p_after and d.id <= p_last order by d.id limit 512)
	loop
		return next;
		bytes := bytes + octet_length(data);
		exit when bytes >= 1000000;
	end loop;
end $$;

create function {schema}.head(p_key bytea) returns bigint stable {pinned} as $$
begin
	return (select id from items where key between p_key and p_key order by key, id limit 1);
end $$;

-- The time that an item has spent behind its key does not count as held.
create function {schema}.free_keys(p_keys bytea[], p_now bigint) returns void {pinned} as $$
declare
	heads bigint[] := array(select head(k) from unnest(p_keys) k);
begin
	update items set since = greatest(since, p_now) where id = any (heads);
end $$;

create function {schema}.notify(p_canceled boolean, p_ids bigint[], p_keys bytea[]) returns integer {pinned} as $$
begin
	delete from notices where ctid = any (array(select ctid from notices where at < now() - interval '1 hour' for update skip locked));
	insert into notices (canceled, ids, keys) select p_canceled, p_ids, p_keys where cardinality(p_ids) > 0;
	return cardinality(p_ids);
end $$;

create function {schema}.retry_now(p_ids bigint[], p_now bigint) returns integer {pinned} as $$
begin
	update items set due = greatest(hint, not_before, p_now), extra = attempts > 0, xid = pg_current_xact_id()
	where id = any (p_ids) and due > greatest(hint, not_before, p_now);
	return notify(false, array(select id from items where id = any (p_ids)), '{}');
end $$;

create function {schema}.cancel(p_ids bigint[], p_now bigint) returns integer {pinned} as $$
declare
	ids bigint[];
	keys bytea[];
begin
	with gone as (delete from items where id = any (p_ids) returning id, key)
	select coalesce(array_agg(id), '{}'), array(select distinct key from gone where key is not null) into ids, keys from gone;
	insert into counts values (-cardinality(ids), 0);
	perform free_keys(keys, p_now);
	return notify(true, ids, keys);
end $$;

create function {schema}.replay(p_ids bigint[], p_now bigint) returns integer {pinned} as $$
declare
	n integer;
begin
	with gone as (delete from dead where id = any (p_ids) returning *)
	insert into items (id, shard, grp, key, priority, due, since, not_before, deadline, data)
	select id, shard, grp, key, priority, not_before, greatest(not_before, p_now), not_before, deadline, data from gone;
	get diagnostics n = row_count;
	insert into counts values (n, -n);
	return n;
end $$;

create function {schema}.purge(p_ids bigint[], p_now bigint) returns integer {pinned} as $$
declare
	n integer;
begin
	delete from dead where id = any (p_ids);
	get diagnostics n = row_count;
	insert into counts values (0, -n);
	return n;
end $$;
