package ledger

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// version is the format of the chain's files and of the index. Version 1 has no outcomes of runs,
// and no pruned_for.
const version = 2

// ErrNewer means that a later release wrote the ledger.
var ErrNewer = retry.Final(errors.New("was written by a newer release; upgrade this program"))

// header is a file's first line.
type header struct {
	Version int    `json:"version"`
	Number  uint64 `json:"number"`
	// Previous is the SHA-256 of the whole file before, and empty in the first.
	Previous string    `json:"previous_sha256"`
	Written  time.Time `json:"written_at"`
	// EntriesSHA256 is of the lines that follow. It shows damage to the last file, which
	// no other names yet.
	EntriesSHA256 string `json:"entries_sha256"`
	progress
}

// progress says how much of the store the chain accounts for. Each file carries it on.
type progress struct {
	// Events is the last event whose partition is recorded, with all before it.
	Events position `json:"events,omitzero"`
	// Scan is set while partitions may be missing whose events are gone.
	Scan scan `json:"scan,omitzero"`
	// Unread is the finalized partitions whose files the store refused, to be tried again.
	Unread []Entry `json:"unread,omitempty"`
}

// position is a place in RAW_EVENTS, with the evidence that tells that stream from one
// that replaced it.
type position struct {
	Created  time.Time `json:"stream_created_at"`
	Sequence uint64    `json:"sequence"`
	// Stored is the time of the event at Sequence, if it was seen.
	Stored time.Time `json:"stored_at,omitzero"`
}

// scan is a pending walk of the whole store.
type scan struct {
	// Since is the number of the file that called for it.
	Since uint64 `json:"since"`
}

// File is one file of the chain.
type File struct {
	Number  uint64
	SHA256  string
	Entries []Entry
	// Runs are those that have been completed or withdrawn.
	Runs []events.Run
	// Damage says what is wrong with the file in itself. Entries has what could be read.
	Damage error

	header header
}

// Name returns the file's name in the store.
func (f File) Name() string { return fileName(f.Number) }

// Written returns when the file says that it was written.
func (f File) Written() time.Time { return f.header.Written }

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// encodeFile returns the file that has h, completed, entries and runs.
func encodeFile(h header, entries []Entry, runs ...events.Run) (File, []byte, error) {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for _, e := range entries {
		if err := encoder.Encode(e); err != nil {
			return File{}, nil, err
		}
	}
	for _, run := range runs {
		if err := encoder.Encode(lineOf(run)); err != nil {
			return File{}, nil, err
		}
	}
	h.Version, h.EntriesSHA256 = version, digest(lines.Bytes())
	content, err := json.Marshal(h)
	content = append(append(content, '\n'), lines.Bytes()...)
	return File{Number: h.Number, SHA256: digest(content), Entries: entries, Runs: runs, header: h}, content, err
}

// readFile fails only if the store does, or with ErrNewer. The file then has its SHA256.
func readFile(ctx context.Context, s store.Store, number uint64) (File, error) {
	content, err := readAll(ctx, s, fileName(number))
	if err != nil {
		return File{Number: number}, err
	}
	f := File{Number: number, SHA256: digest(content)}
	first, lines, _ := bytes.Cut(content, []byte{'\n'})
	err = json.Unmarshal(first, &f.header)
	switch {
	case f.header.Version > version:
		return f, fmt.Errorf("%s %w", f.Name(), ErrNewer)
	case err != nil || f.header.Version < 1:
		f.header, f.Damage = header{}, errors.New("its first line is no ledger header")
	case f.header.Number != number:
		f.Damage = fmt.Errorf("it says that it is file %d", f.header.Number)
	case f.header.EntriesSHA256 != digest(lines):
		f.Damage = errors.New("its entries are not those that it was written with")
	}
	for line := range bytes.Lines(lines) {
		var e Entry
		var r runLine
		switch {
		case json.Unmarshal(line, &e) == nil && e.Validate() == nil && (e.Action == Finalized || e.Action == Deleted):
			f.Entries = append(f.Entries, e)
		case json.Unmarshal(line, &r) == nil && r.Ended() && r.Action == lineOf(r.Run).Action:
			f.Runs = append(f.Runs, r.Run)
		case f.Damage == nil:
			f.Damage = errors.New("it has a line that is no entry")
		}
	}
	return f, nil
}

func readAll(ctx context.Context, s store.Store, name string) ([]byte, error) {
	f, err := s.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}
