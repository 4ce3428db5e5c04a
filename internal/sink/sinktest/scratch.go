package sinktest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
)

var scratchCases = []testCase{
	{"a damaged spool is neither staged nor finalized", damagedSpool},
	{"interleaved partitions finish on too little scratch", littleScratch},
	{"a corrupt segment is never finalized without scratch either", corruptSegmentStreamed},
}

// damageable is a volume whose latest file can be damaged.
type damageable struct {
	spool.Volume
	name string
	size int64
}

func (v *damageable) Append(name string, size int64, chunks ...[]byte) error {
	v.name, v.size = name, size
	for _, chunk := range chunks {
		v.size += int64(len(chunk))
	}
	return v.Volume.Append(name, size, chunks...)
}

// damage changes the middle of the file, which must be the volume's only one.
func (v *damageable) damage() error {
	if inMemory, ok := v.Volume.(*memory.Volume); ok {
		inMemory.Damage(v.size / 2)
		return nil
	}
	f, err := os.OpenFile(v.name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(make([]byte, 4<<10), v.size/2)
	return errors.Join(err, f.Close())
}

func damagedSpool(r *rig) {
	want := rows("a", 0, 10_000)
	stage := func(w *sink.PartitionWriter) error { return w.Checkpoint(r.Context(), 2, nil) }
	for _, route := range []struct {
		name        string
		compression codec.Codec
		resumed     int
		store       func(*sink.PartitionWriter) error
	}{
		{"as_it_is", codec.None, 0, r.finalize},
		{"compressed", codec.Zstd, 0, r.finalize},
		{"resumed", codec.None, 10, r.finalize},
		{"staged", codec.None, 0, stage},
	} {
		id := ID
		id.QueryName = route.name
		volume := &damageable{Volume: r.newVolume(r.T)}
		s := sink.New(r.store, sink.Options{Compression: route.compression, Volume: volume, Limits: r.limits})
		if route.resumed > 0 {
			earlier, _ := r.open(r.sink, id)
			r.checkpoint(earlier, 1, want[:route.resumed])
		}
		before := r.names("")

		w, _ := r.open(s, id)
		r.write(w, want[route.resumed:])
		r.must(volume.damage())
		r.wantError(route.store(w), sink.ErrReopen)
		r.wantNames("", before...)
		w.Close()

		w, _ = r.open(s, id)
		r.write(w, want[w.Rows():])
		r.must(r.finalize(w))
		r.wantRows(id, want)
	}
}

// denseRows are rows that compress to no less than a third.
func denseRows(label string, count int) []string {
	var rows []string
	for i := range count {
		rows = append(rows, fmt.Sprintf(`{"h":"%x"}`, sha256.Sum256(fmt.Append(nil, label, i))))
	}
	return rows
}

// littleScratch has room for less than one of its partitions, even compressed.
func littleScratch(r *rig) {
	const partitions, messages, rowsEach, capacity = 4, 6, 200, 24 << 10
	for _, c := range codec.All {
		volume := memory.NewVolume()
		volume.SetCapacity(capacity)
		s := sink.New(r.store, sink.Options{Compression: c, Volume: volume, Limits: spool.Limits{Buffer: 1 << 10}})
		var ids []partition.ID
		var writers []*sink.PartitionWriter
		for i := range partitions {
			id := ID
			id.QueryName = fmt.Sprint(c, i)
			w, _ := r.open(s, id)
			ids, writers = append(ids, id), append(writers, w)
		}
		all := func(i int) []string { return denseRows(ids[i].QueryName, messages*rowsEach) }
		for position := range partitions * messages {
			i, from := position%partitions, position/partitions*rowsEach
			w := writers[i]
			r.write(w, all(i)[from:from+rowsEach])
			if w.Crowded() {
				r.must(w.Checkpoint(r.Context(), uint64(position+1), nil))
			}
			if w.Crowded() {
				r.Fatal("a checkpoint left the writer crowded")
			}
		}
		for i, w := range writers {
			r.must(r.finalize(w))
			r.wantRows(ids[i], all(i))
		}
		if used := volume.Used(); used != 0 {
			r.Errorf("%d bytes of scratch are left", used)
		}
	}
}

func corruptSegmentStreamed(r *rig) {
	segment := r.threeSegments()[2]
	content := []byte(r.file(segment))
	content[len(content)-8] ^= 1
	r.put(segment, string(content))

	w, _ := r.open(sink.New(r.store, sink.Options{Volume: r.newVolume(r.T), Limits: spool.Limits{Buffer: 1, Disk: 1}}), ID)
	r.wantError(r.finalize(w), sink.ErrReopen)
	r.wantNames(ID.Path())
	r.completeAfterLoss(4, true)
}
