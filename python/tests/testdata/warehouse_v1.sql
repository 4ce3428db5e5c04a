-- A mirror's tables of version 1, as PostgreSQL and DuckDB both take them.
CREATE TABLE sinkworker_rows (
    source text COLLATE "C" NOT NULL, customer_id text COLLATE "C" NOT NULL, query_name text COLLATE "C" NOT NULL,
    logical_date date NOT NULL, run_id text NOT NULL, row_index bigint NOT NULL, data json NOT NULL);
CREATE TABLE sinkworker_partitions (
    source text COLLATE "C" NOT NULL, customer_id text COLLATE "C" NOT NULL, query_name text COLLATE "C" NOT NULL,
    logical_date date NOT NULL, run_id text NOT NULL, record_count bigint NOT NULL,
    PRIMARY KEY (source, customer_id, query_name, logical_date));
CREATE TABLE sinkworker_mirror (version integer NOT NULL, store_id text NOT NULL, warehouse_id text NOT NULL);

INSERT INTO sinkworker_mirror VALUES (1, 'first', '5d0c1f6e9a7b48328c41e07fb2a96d13');
INSERT INTO sinkworker_partitions VALUES
    ('google_ads', '1', 'campaign_daily', '2024-06-01', '2024-06-02T04:05:06.000Z', 1),
    ('google_ads', '2', 'campaign_daily', '2024-06-01', '2024-06-02T04:05:06.000Z', 0);
INSERT INTO sinkworker_rows VALUES
    ('google_ads', '1', 'campaign_daily', '2024-06-01', '2024-06-02T04:05:06.000Z', 0, '{"clicks":1}');
