package consumer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const testGapTimeout = time.Minute

var quiet = Telemetry{Log: slog.New(slog.DiscardHandler), Traces: tracenoop.NewTracerProvider(), Meters: metricnoop.NewMeterProvider()}

// none stands for a header that a sent message does not have.
const none = -1

// sent is a message as an extractor thinks of it.
type sent struct {
	kind            events.Kind
	attempt, offset int
	rows            []string
	// count and digest are an end's.
	count  int
	digest string
	// broken makes the body invalid.
	broken bool
	// after is how long after the message before it the broker gets it.
	after time.Duration
}

func rowsAt(attempt, offset int, rows ...string) sent {
	return sent{kind: events.Rows, attempt: attempt, offset: offset, rows: rows}
}

func endAt(attempt, count int) sent {
	return sent{kind: events.End, attempt: attempt, offset: none, count: count}
}

func abortAt(attempt int) sent { return sent{kind: events.Abort, attempt: attempt, offset: none} }

func (s sent) late() sent { s.after = testGapTimeout + time.Second; return s }
func (s sent) bad() sent  { s.broken = true; return s }

func payloadOf(rows []string) string {
	var payload strings.Builder
	for _, row := range rows {
		fmt.Fprintf(&payload, "{\"row\":%q}\n", row)
	}
	return payload.String()
}

func digestOf(rows []string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(payloadOf(rows)))) }

// streamOf gives the messages sequences from 1, and times.
func streamOf(script []sent) []events.Message {
	stream, now := make([]events.Message, len(script)), time.Date(2024, 6, 2, 4, 5, 7, 0, time.UTC)
	for i, s := range script {
		now = now.Add(s.after)
		header, body := nats.Header{}, payloadOf(s.rows)
		for name, value := range map[string]int{events.AttemptHeader: s.attempt, events.OffsetHeader: s.offset} {
			if value != none {
				header.Set(name, strconv.Itoa(value))
			}
		}
		if s.kind == events.End {
			meta := sinktest.Metadata(s.count)
			meta.ExtractedAt, meta.PayloadSHA256 = "", s.digest
			encoded, _ := meta.MarshalJSON()
			body = string(encoded)
		}
		if s.broken {
			body += "{"
		}
		stream[i] = events.Message{Sequence: uint64(i + 1), Time: now, Subject: events.Subject(sinktest.ID, s.kind), Header: header, Body: []byte(body)}
		stream[i].Interpret()
	}
	return stream
}

// fataler is what *testing.T and *rapid.T have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// fault is how a worker ends at a call to storage or the broker.
type fault int

const (
	dieBefore fault = iota
	dieAfter        // the call takes effect, and its reply is lost
	freeze          // a file that it was creating lands at some later time
	faults
)

// rig plays a shard with one partition: a real assembler and a real sink on disk,
// with the stream, the checkpoint and the broker's side in memory.
type rig struct {
	t    fataler
	dir  string
	disk store.Store

	stream          []events.Message
	read, committed uint64
	// refetch makes waiting messages be read from the stream again.
	refetch bool

	worker *assembler
	ctx    context.Context
	kill   context.CancelFunc
	// calls counts down to the call at which the worker meets fault.
	calls  int
	fault  fault
	frozen []func()

	letters  map[uint64]events.DeadLetter
	rejected map[uint64]events.Rejected
	// announced counts finalized events by their IDs.
	announced map[string]int
}

func newRig(t fataler, script []sent) *rig {
	r := &rig{
		t: t, stream: streamOf(script), calls: -1,
		letters: map[uint64]events.DeadLetter{}, rejected: map[uint64]events.Rejected{}, announced: map[string]int{},
	}
	var err error
	r.dir, err = os.MkdirTemp("", "rig")
	r.must(err)
	t.Cleanup(func() {
		r.kill()
		r.must(os.RemoveAll(r.dir))
	})
	r.must(os.Mkdir(filepath.Join(r.dir, "raw"), 0o777))
	r.disk, err = filesystem.Open(filepath.Join(r.dir, "raw"))
	r.must(err)
	r.restart()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

// restart replaces the worker by one with empty memory and an empty scratch folder,
// which reads from the checkpoint.
func (r *rig) restart() {
	if r.kill != nil {
		r.kill()
	}
	r.ctx, r.kill = context.WithCancel(context.Background())
	r.must(os.RemoveAll(filepath.Join(r.dir, "scratch")))
	instruments, err := newInstruments(quiet)
	r.must(err)
	calls := newGate(&dependency{log: quiet.Log, failures: instruments.storageErrors}, 1)
	s := &services{
		sink:   sink.New(sinktest.Intercept(r.disk, r.storeCall), sink.Options{ScratchDir: filepath.Join(r.dir, "scratch")}),
		outlet: r, origin: 1, gapTimeout: testGapTimeout,
		storage: calls, publishing: calls, inflaters: newInflaters(), log: quiet.Log, instruments: instruments,
	}
	if r.refetch {
		s.held.Store(heldBudget)
	}
	subject := strings.TrimSuffix(events.Subject(sinktest.ID, events.Rows), ".rows")
	r.worker, r.read = newAssembler(s, r, subject), r.committed
}

// call runs one call of the worker's, unless that is where it ends.
func (r *rig) call(do func() error) error {
	if r.ctx.Err() != nil {
		return r.ctx.Err()
	}
	if r.calls--; r.calls != -1 {
		return do()
	}
	if r.fault == dieAfter {
		_ = do()
	}
	r.kill()
	return r.ctx.Err()
}

func (r *rig) storeCall(c sinktest.Call) error {
	if r.calls == 0 && r.fault == freeze && c.Body != nil {
		content, err := io.ReadAll(c.Body.Reader())
		r.must(err)
		r.frozen = append(r.frozen, func() { _ = r.disk.Create(context.Background(), c.Name, store.Bytes(content)) })
	}
	return r.call(c.Do)
}

func (r *rig) wakeFrozen() {
	for _, land := range r.frozen {
		land()
	}
	r.frozen = nil
}

func (r *rig) ticket() uint64 { return 0 }

func (r *rig) confirm(context.Context, uint64) error { return r.call(func() error { return nil }) }

func (r *rig) Message(_ context.Context, sequence uint64) (events.Message, error) {
	if sequence <= r.committed {
		r.t.Fatalf("message %d is needed after the checkpoint reached %d", sequence, r.committed)
	}
	return r.stream[sequence-1], r.call(func() error { return nil })
}

func (r *rig) PutDeadLetter(_ context.Context, letter events.DeadLetter) error {
	return r.call(func() error {
		if earlier, ok := r.letters[letter.Sequence]; ok && earlier.Reason != letter.Reason {
			r.t.Fatalf("message %d was rejected as %v, and then as %v", letter.Sequence, earlier.Rejection, letter.Rejection)
		}
		r.letters[letter.Sequence] = letter
		return nil
	})
}

func (r *rig) Publish(_ context.Context, event events.Event) error {
	return r.call(func() error {
		if data := event.Rejected; data != nil {
			if _, stored := r.letters[data.Sequence]; !stored && data.Message != events.Abort {
				r.t.Fatalf("the rejection of %d was announced before its dead letter was stored", data.Sequence)
			}
			r.rejected[data.Sequence] = *data
		} else if _, finalized := r.stored(); !finalized {
			r.t.Fatalf("the partition was announced before it was stored")
		} else {
			r.announced[event.ID]++
		}
		return nil
	})
}

// turn gives the worker up to n more messages, and has it stage if asked. Once it
// has read them all, time runs past every gap. It reports whether the worker lived;
// if not, another has taken over.
func (r *rig) turn(n int, stage bool) bool {
	end := min(int(r.read)+n, len(r.stream))
	t := turn{messages: r.stream[r.read:end], committed: r.committed}
	if end < len(r.stream) {
		t.now = r.stream[end].Time
	} else {
		t.now = r.stream[end-1].Time.Add(2 * testGapTimeout)
	}
	if stage {
		t.stageUpTo = math.MaxUint64
	}
	if err := r.worker.take(r.ctx, t); err != nil {
		if r.ctx.Err() == nil && !errors.Is(err, sink.ErrReopen) {
			r.t.Fatalf("the assembler failed: %v", err)
		}
		r.restart()
		return false
	}
	r.read = uint64(end)
	return true
}

// checkpoint returns the furthest that may be committed.
func (r *rig) checkpoint() uint64 {
	if held := r.worker.assembly.holdsBack(); held != 0 {
		return held - 1
	}
	return r.read
}

// finish lets the worker read to the end undisturbed, and checks that it lets go of
// the whole stream.
func (r *rig) finish() {
	r.t.Helper()
	r.calls = -1
	for tries := 0; !r.turn(len(r.stream), true); tries++ {
		if tries == 3 {
			r.t.Fatalf("the worker keeps starting over")
		}
	}
	if r.committed = r.checkpoint(); r.committed != uint64(len(r.stream)) {
		r.t.Fatalf("the checkpoint stays at %d of %d", r.committed, len(r.stream))
	}
	r.turn(0, false)
}

func (r *rig) file(name string) (string, bool) {
	content, err := os.ReadFile(filepath.Join(r.dir, "raw", sinktest.ID.Path(), name))
	return string(content), err == nil
}

func (r *rig) put(name, content string) {
	r.must(r.disk.Create(context.Background(), sinktest.ID.Path()+"/"+name, store.Bytes([]byte(content))))
}

// stored returns the payload, and whether the partition is finalized.
func (r *rig) stored() (string, bool) {
	payload, _ := r.file(partition.PayloadFile)
	_, finalized := r.file(partition.MetadataFile)
	return payload, finalized
}

func (r *rig) staged() []string {
	var names []string
	for file, err := range r.disk.List(context.Background(), "_staging") {
		r.must(err)
		names = append(names, file.Name)
	}
	return names
}

// outcome is what a script should come to.
type outcome struct {
	finalized bool
	rows      []string
	// rejected gives the reason for each dead letter, by sequence.
	rejected map[uint64]events.Reason
}

func (r *rig) want(want outcome) {
	r.t.Helper()
	if payload, finalized := r.stored(); finalized != want.finalized || payload != payloadOf(want.rows) {
		r.t.Fatalf("finalized is %t with\n%swant %t with\n%s", finalized, payload, want.finalized, payloadOf(want.rows))
	}
	if wantIDs := map[bool]int{true: 1}[want.finalized]; len(r.announced) != wantIDs {
		r.t.Fatalf("the finalized events are %v", r.announced)
	}
	got := map[uint64]events.Reason{}
	for sequence, letter := range r.letters {
		original := r.stream[sequence-1]
		if !slices.Equal(letter.Body, original.Body) || letter.Subject != original.Subject {
			r.t.Fatalf("dead letter %d is not the message", sequence)
		}
		if _, told := r.rejected[sequence]; !told && strings.HasSuffix(letter.Subject, ".end") {
			r.t.Fatalf("the rejected end %d got no event", sequence)
		}
		got[sequence] = letter.Reason
	}
	if !maps.Equal(got, want.rejected) {
		r.t.Fatalf("the dead letters are %v, want %v", got, want.rejected)
	}
}
