// Package sinktest holds every back end to one suite, and has helpers for tests
// that use a sink.
package sinktest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Run tests the sink on stores from newStore, each of which must be empty.
func Run(t *testing.T, newStore func(t *testing.T) store.Store) {
	RunSpooling(t, newStore, func(t *testing.T) spool.Volume { return spool.NewDir(t.TempDir()) }, spool.Limits{})
}

// RunSpooling is Run with a choice of where, and how soon, the sink's spools get files.
func RunSpooling(t *testing.T, newStore func(t *testing.T) store.Store, newVolume func(t *testing.T) spool.Volume, limits spool.Limits) {
	for _, c := range slices.Concat(contractCases, stagingCases, damageCases, scratchCases, troubleCases) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := &rig{T: t, store: newStore(t), newVolume: newVolume, limits: limits}
			r.sink = r.newSink(codec.None)
			_, err := r.sink.Prepare(t.Context())
			r.must(err)
			c.run(r)
		})
	}
}

type testCase struct {
	name string
	run  func(*rig)
}

// ID is the contract's own example.
var ID = partition.ID{
	Key:   partition.Key{Source: "google_ads", CustomerID: "1234567890", QueryName: "campaign_daily", LogicalDate: "2024-06-01"},
	RunID: "2024-06-02T04:05:06.789Z",
}

// Metadata returns the least metadata with which count rows can be finalized.
func Metadata(count int) partition.Metadata {
	return partition.Metadata{
		RecordCount: int64(count), ExtractedAt: "2024-06-02T04:05:07.000Z", SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c",
	}
}

// rows returns the rows from and up to, not including, to.
func rows(label string, from, to int) []string {
	var rows []string
	for i := from; i < to; i++ {
		rows = append(rows, fmt.Sprintf(`{"label":%q,"n":%d}`, label, i))
	}
	return rows
}

func lines(rows []string) string {
	if len(rows) == 0 {
		return ""
	}
	return strings.Join(rows, "\n") + "\n"
}

type rig struct {
	*testing.T
	store store.Store
	sink  *sink.RawSink

	newVolume func(*testing.T) spool.Volume
	limits    spool.Limits
}

// newSink stands for another process on the same store.
func (r *rig) newSink(c codec.Codec) *sink.RawSink {
	return sink.New(r.store, sink.Options{Compression: c, Volume: r.newVolume(r.T), Limits: r.limits})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) wantError(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
}

func (r *rig) open(s *sink.RawSink, id partition.ID) (*sink.PartitionWriter, sink.Resumed) {
	r.Helper()
	w, resumed, err := s.WritePartition(r.Context(), id)
	r.must(err)
	r.Cleanup(w.Close)
	return w, resumed
}

func (r *rig) writer(rows ...string) *sink.PartitionWriter {
	r.Helper()
	w, _ := r.open(r.sink, ID)
	r.write(w, rows)
	return w
}

func (r *rig) write(w *sink.PartitionWriter, rows []string) {
	r.Helper()
	if len(rows) > 0 {
		r.must(w.WriteRows(r.parse(rows)))
	}
}

func (r *rig) parse(rows []string) jsonl.Rows {
	r.Helper()
	parsed, err := jsonl.ParseRows([]byte(lines(rows)))
	r.must(err)
	return parsed
}

func (r *rig) finalize(w *sink.PartitionWriter) error {
	_, err := w.Finalize(r.Context(), Metadata(int(w.Rows())), nil)
	return err
}

func (r *rig) read(id partition.ID) ([]string, error) {
	reader, err := r.sink.OpenPartition(r.Context(), id)
	if err != nil {
		return nil, err
	}
	var rows []string
	for row, err := range reader.Rows(r.Context()) {
		if err != nil {
			return rows, err
		}
		rows = append(rows, string(row))
	}
	return rows, nil
}

func (r *rig) wantRows(id partition.ID, want []string) {
	r.Helper()
	got, err := r.read(id)
	r.must(err)
	if !slices.Equal(got, want) {
		r.Fatalf("got %d rows, want %d:\n%.400s", len(got), len(want), lines(got))
	}
}

// names returns the files below dir, relative to it.
func (r *rig) names(dir string) []string {
	r.Helper()
	var names []string
	for file, err := range r.store.List(r.Context(), dir) {
		r.must(err)
		names = append(names, strings.TrimPrefix(file.Name, dir+"/"))
	}
	slices.Sort(names)
	return names
}

func (r *rig) wantNames(dir string, want ...string) {
	r.Helper()
	if got := r.names(dir); !slices.Equal(got, want) {
		r.Fatalf("%s holds %q, want %q", dir, got, want)
	}
}

func (r *rig) file(name string) string {
	r.Helper()
	f, err := r.store.Open(r.Context(), name)
	r.must(err)
	defer f.Close()
	content, err := io.ReadAll(f)
	r.must(err)
	return string(content)
}

// put writes a file behind the sink's back, replacing any.
func (r *rig) put(name, content string) {
	r.Helper()
	r.must(r.store.Delete(r.Context(), name))
	r.must(r.store.Create(r.Context(), name, store.Bytes([]byte(content))))
}

func inFolder(name string) string { return ID.Path() + "/" + name }
