package sinktest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

var contractCases = []testCase{
	{"a finalized partition is exactly two files", twoFiles},
	{"a missing or unfinished partition does not open", unfinishedDoesNotOpen},
	{"listing gives finalized runs in ascending order", listing},
	{"a finalized partition refuses every overwrite", noOverwrite},
	{"of 16 writers racing with different content one wins", race},
	{"metadata that disagrees writes nothing", disagreement},
	{"a payload without metadata is adopted or left alone", orphanPayload},
	{"every compression reads back, empty and resumed too", compression},
	{"a partition of another tool lists, reads and verifies", foreign},
	{"an invalid identity reaches no file", invalidIdentity},
	{"the store keeps one ID", storeID},
}

func twoFiles(r *rig) {
	// Past every buffer, with a row that is larger than one.
	want := append(rows("ä<&>", 0, 9000), `{"big":"`+strings.Repeat("語", 100_000)+`","n":1.10}`)
	w := r.writer(want[:10]...)
	r.write(w, want[10:])
	r.wantNames(ID.Path())
	r.must(r.finalize(w))

	r.wantNames(ID.Path(), partition.MetadataFile, partition.PayloadFile)
	if r.file(inFolder(partition.PayloadFile)) != lines(want) {
		r.Error("the payload is not the rows, byte for byte")
	}
	r.wantRows(ID, want)
	reader, err := r.sink.OpenPartition(r.Context(), ID)
	r.must(err)
	meta, digest := reader.Metadata(), fmt.Sprintf("%x", sha256.Sum256([]byte(lines(want))))
	if meta.ID != ID || meta.RecordCount != 9001 || meta.PayloadSHA256 != digest || *meta.PayloadBytes != int64(len(lines(want))) {
		r.Errorf("the metadata is %s", reader.MetadataObject())
	}
}

func unfinishedDoesNotOpen(r *rig) {
	_, err := r.read(ID)
	r.wantError(err, sink.ErrNotFound)
	r.must(r.writer(rows("a", 0, 3)...).Checkpoint(r.Context(), 1, nil))
	r.put(inFolder(partition.PayloadFile), lines(rows("a", 0, 3)))
	_, err = r.read(ID)
	r.wantError(err, sink.ErrNotFound)
}

func listing(r *rig) {
	other := ID
	other.CustomerID += "1" // Its folder's name starts with the first one's.
	finalized := []partition.RunID{"2024-06-03T00:00:00.000Z", "2023-12-31T23:59:59.999Z", "2024-06-02T04:05:06.790Z"}
	for _, id := range []partition.ID{other, {Key: ID.Key, RunID: finalized[0]}, {Key: ID.Key, RunID: finalized[1]}, {Key: ID.Key, RunID: finalized[2]}} {
		w, _ := r.open(r.sink, id)
		r.must(r.finalize(w))
	}
	r.put(inFolder(partition.PayloadFile), "{}\n")

	got, err := r.sink.ListPartitions(r.Context(), ID.Key)
	r.must(err)
	slices.Sort(finalized)
	if !slices.Equal(got, finalized) {
		r.Errorf("got %q, want %q", got, finalized)
	}
	other.QueryName = "unknown"
	if got, err := r.sink.ListPartitions(r.Context(), other.Key); err != nil || len(got) != 0 {
		r.Errorf("an unknown key has %q, %v", got, err)
	}
}

func noOverwrite(r *rig) {
	first, sameRows, otherRows := r.writer(rows("a", 0, 2)...), r.writer(rows("a", 0, 2)...), r.writer(rows("b", 0, 2)...)
	r.must(r.finalize(first))
	metadata := r.file(inFolder(partition.MetadataFile))

	r.wantError(first.WriteRows(r.parse(rows("a", 2, 3))), sink.ErrFinalized)
	r.wantError(first.Checkpoint(r.Context(), 1, nil), sink.ErrFinalized)
	r.wantError(first.Abort(r.Context(), 1), sink.ErrFinalized)
	r.wantError(r.finalize(first), sink.ErrFinalized)
	r.wantError(r.finalize(otherRows), sink.ErrFinalized)
	otherMetadata := Metadata(2)
	otherMetadata.APIVersion = "v17"
	_, err := sameRows.Finalize(r.Context(), otherMetadata, nil)
	r.wantError(err, sink.ErrFinalized)
	_, _, err = r.sink.WritePartition(r.Context(), ID)
	r.wantError(err, sink.ErrFinalized)

	r.wantRows(ID, rows("a", 0, 2))
	if r.file(inFolder(partition.MetadataFile)) != metadata {
		r.Error("the metadata changed")
	}
}

func race(r *rig) {
	const writers = 16
	errs, start := make([]error, writers), make(chan struct{})
	var wg sync.WaitGroup
	for i := range writers {
		w, _ := r.open(r.newSink(codec.None), ID)
		r.write(w, rows(fmt.Sprint(i), 0, i+1))
		wg.Go(func() {
			<-start
			// A store may answer a race with a failure, after which one calls again.
			for range 20 {
				errs[i] = r.finalize(w)
				if errs[i] == nil || lostRace(errs[i]) {
					return
				}
			}
		})
	}
	close(start)
	wg.Wait()

	winner := slices.Index(errs, nil)
	if winner < 0 {
		r.Fatalf("no writer won: %v", errs)
	}
	for i, err := range errs {
		if i != winner && !lostRace(err) {
			r.Errorf("writer %d won, and writer %d got %v", winner, i, err)
		}
	}
	r.wantRows(ID, rows(fmt.Sprint(winner), 0, winner+1)) // Reading checks them against the metadata.
	r.wantNames(ID.Path(), partition.MetadataFile, partition.PayloadFile)
}

func lostRace(err error) bool {
	return errors.Is(err, sink.ErrFinalized) || errors.Is(err, sink.ErrConflict)
}

func disagreement(r *rig) {
	w := r.writer(rows("a", 0, 2)...)
	wrongDigest, wrongSize, incomplete := Metadata(2), Metadata(2), Metadata(2)
	wrongDigest.PayloadSHA256, wrongSize.PayloadBytes, incomplete.APIVersion = strings.Repeat("0", 64), new(int64(1)), ""
	for want, metas := range map[error][]partition.Metadata{
		sink.ErrCountMismatch:  {Metadata(1), Metadata(3)},
		sink.ErrDigestMismatch: {wrongDigest, wrongSize},
	} {
		for _, meta := range metas {
			_, err := w.Finalize(r.Context(), meta, nil)
			r.wantError(err, want)
		}
	}
	if _, err := w.Finalize(r.Context(), incomplete, nil); err == nil {
		r.Fatal("metadata without api_version was accepted")
	}
	r.wantNames(ID.Path())

	r.write(w, rows("a", 2, 3))
	r.must(r.finalize(w))
	r.wantRows(ID, rows("a", 0, 3))
}

func orphanPayload(r *rig) {
	const name = partition.PayloadFile + ".gz"
	var compressed strings.Builder
	r.must(codec.Gzip.Compress(&compressed, strings.NewReader(lines(rows("a", 0, 3)))))
	r.put(inFolder(name), compressed.String())

	w := r.writer(rows("a", 0, 2)...)
	r.wantError(r.finalize(w), sink.ErrConflict)
	r.wantNames(ID.Path(), name)

	r.write(w, rows("a", 2, 3))
	r.must(r.finalize(w))
	r.wantNames(ID.Path(), partition.MetadataFile, name)
	r.wantRows(ID, rows("a", 0, 3))
}

func compression(r *rig) {
	for _, c := range codec.All {
		for name, want := range map[string][]string{"empty": nil, "resumed": rows("a", 0, 20_000)} {
			id := ID
			id.QueryName = string(c) + "_" + name
			w, _ := r.open(r.newSink(c), id)
			r.write(w, want[:len(want)/2])
			r.must(w.Checkpoint(r.Context(), 1, nil))
			w, _ = r.open(r.newSink(c), id)
			r.write(w, want[len(want)/2:])
			r.must(r.finalize(w))

			r.wantNames(id.Path(), partition.MetadataFile, partition.PayloadFile+c.Suffix())
			r.wantRows(id, want)
			if c.Compresses() && r.file(id.Path()+"/"+partition.PayloadFile+c.Suffix()) == "" {
				r.Errorf("the %s %s payload has no bytes, which stock tools refuse", name, c)
			}
		}
	}
}

const foreignMetadata = `{"source":"google_ads","customer_id":"1234567890","query_name":"campaign_daily",
	"logical_date":"2024-06-01","run_id":"2024-06-02T04:05:06.789Z","extracted_at":"2024-06-02 04:05:07",
	"schema_version":"v1","record_count":2,"api_version":"v16","query_signature":"SELECT 1","sink":"theirs"}`

func foreign(r *rig) {
	const payload = "{\"a\": 1}\r\n\r\n{\"a\": 2}"
	r.put(inFolder(partition.PayloadFile), payload)
	r.put(inFolder(partition.MetadataFile), "\uFEFF"+foreignMetadata)

	r.wantRows(ID, []string{`{"a": 1}`, `{"a": 2}`})
	r.wantProblem("")
	reader, err := r.sink.OpenPartition(r.Context(), ID)
	r.must(err)
	files, err := reader.Files(r.Context())
	r.must(err)
	if files.PayloadSHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(payload))) || files.PayloadBytes != int64(len(payload)) ||
		!strings.HasSuffix(files.PayloadURI, inFolder(partition.PayloadFile)) {
		r.Errorf("the files are %+v", files)
	}
	if runs, err := r.sink.ListPartitions(r.Context(), ID.Key); err != nil || len(runs) != 1 {
		r.Errorf("the runs are %q, %v", runs, err)
	}
}

func invalidIdentity(r *rig) {
	before := r.names("")
	for _, customer := range []string{"123-456-7890", "---", "../x", ""} {
		id := ID
		id.CustomerID = customer
		_, _, writeErr := r.sink.WritePartition(r.Context(), id)
		_, openErr := r.sink.OpenPartition(r.Context(), id)
		_, listErr := r.sink.ListPartitions(r.Context(), id.Key)
		for _, err := range []error{writeErr, openErr, listErr} {
			if err == nil || !strings.Contains(err.Error(), "customer_id") {
				r.Errorf("customer %q: got %v", customer, err)
			}
		}
	}
	r.wantNames("", before...)
}

func storeID(r *rig) {
	first, err := r.sink.Prepare(r.Context())
	r.must(err)
	second, err := r.newSink(codec.None).Prepare(r.Context())
	r.must(err)
	if first == "" || first != second {
		r.Errorf("the store's ID was %q, and then %q", first, second)
	}
	r.wantNames("", "_sinkworker/store.json")
}
