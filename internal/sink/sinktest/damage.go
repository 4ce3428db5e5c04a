package sinktest

import (
	"strings"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

var damageCases = []testCase{
	{"a missing segment is lost rows, never a guess", missingSegment},
	{"a corrupt segment is never finalized", corruptSegment},
	{"an unreadable last segment is lost rows", corruptHead},
	{"a truncated payload is an error in every compression", truncation},
	{"verify names each kind of damage", verify},
}

// threeSegments stages rows 0 to 5, two at a time, and returns the files.
func (r *rig) threeSegments() []string {
	w := r.writer()
	for i := range 3 {
		r.checkpoint(w, uint64(i+1), rows("a", 2*i, 2*i+2))
	}
	names := r.names(stagingRoot)
	for i, name := range names {
		names[i] = stagingRoot + "/" + name
	}
	return names
}

func (r *rig) completeAfterLoss(held int, cursor bool) {
	r.Helper()
	want := at(3)
	want.LostRows = true
	if !cursor {
		want.Cursor = nil
	}
	w := r.reopen(int64(held), want)
	r.checkpoint(w, 4, rows("a", held, 6))
	r.must(r.finalize(r.reopen(6, at(4))))
	r.wantRows(ID, rows("a", 0, 6))
}

func missingSegment(r *rig) {
	segments := r.threeSegments()
	w := r.reopen(6, at(3))
	r.must(r.store.Delete(r.Context(), segments[1]))
	r.wantError(r.finalize(w), sink.ErrReopen)
	r.wantNames(ID.Path())
	r.completeAfterLoss(2, true)
}

func corruptSegment(r *rig) {
	segment := r.threeSegments()[1]
	content := []byte(r.file(segment))
	content[len(content)-8] ^= 1
	r.put(segment, string(content))

	r.wantError(r.finalize(r.reopen(6, at(3))), sink.ErrReopen)
	r.wantNames(ID.Path())
	r.completeAfterLoss(2, true)
}

func corruptHead(r *rig) {
	r.put(r.threeSegments()[2], "")
	r.completeAfterLoss(4, false)
}

func truncation(r *rig) {
	for _, c := range codec.All {
		id := ID
		id.QueryName = string(c)
		w, _ := r.open(r.newSink(c), id)
		r.write(w, rows("a", 0, 1000))
		r.must(r.finalize(w))

		name := id.Path() + "/" + partition.PayloadFile + c.Suffix()
		whole := r.file(name)
		for _, size := range []int{len(whole) - 1, len(whole) / 2, 0} {
			r.put(name, whole[:size])
			_, err := r.read(id)
			r.wantError(err, sink.ErrDamaged)
		}
	}
}

// wantProblem verifies the whole store, and wants one problem with the given text,
// or none if that is empty.
func (r *rig) wantProblem(text string) {
	r.Helper()
	var all []string
	for folder, err := range r.sink.Walk(r.Context(), partition.Selector{}) {
		r.must(err)
		problems, err := r.sink.Verify(r.Context(), folder)
		r.must(err)
		all = append(all, problems...)
	}
	if text == "" && len(all) > 0 || text != "" && (len(all) != 1 || !strings.Contains(all[0], text)) {
		r.Errorf("the problems are %q, want %q", all, text)
	}
}

func verify(r *rig) {
	r.must(r.finalize(r.writer(rows("a", 0, 3)...)))
	r.wantProblem("")
	payload, metadata := inFolder(partition.PayloadFile), inFolder(partition.MetadataFile)
	for _, damage := range []struct{ name, old, new, problem string }{
		{payload, `"n":1`, `"n":7`, "SHA-256"},
		{payload, rows("a", 2, 3)[0] + "\n", "", "has 2 rows"},
		{metadata, `"record_count": 3`, `"record_count": 4`, "record_count is 4"},
		{metadata, `"1234567890"`, `"999"`, "customer_id"},
		{metadata, `"api_version"`, `"api"`, "lacks api_version"},
	} {
		sound := r.file(damage.name)
		r.put(damage.name, strings.Replace(sound, damage.old, damage.new, 1))
		r.wantProblem(damage.problem)
		r.put(damage.name, sound)
	}
	for name, problem := range map[string]string{
		inFolder("notes.txt"):                   `stray file "notes.txt"`,
		inFolder("old/payload.jsonl"):           `stray file "old/payload.jsonl"`,
		inFolder(partition.PayloadFile + ".gz"): "more than one payload",
		"google_ads/notes.txt":                  "outside any partition",
	} {
		r.put(name, "x")
		r.wantProblem(problem)
		r.must(r.store.Delete(r.Context(), name))
	}
	r.must(r.store.Delete(r.Context(), payload))
	r.wantProblem("payload.jsonl is missing")
}
