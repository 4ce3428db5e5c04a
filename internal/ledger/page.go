package ledger

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// A row is a partition's latest entry, as a page of the index has it. Rows are searched
// and merged by their keys alone, so most are never parsed.
type row struct {
	key   string
	entry []byte
}

// keyOf puts the run first, so that a run's partitions sort together and runs by time.
func keyOf(id partition.ID) string {
	return string(id.RunID) + "/" + id.Source + "/" + id.CustomerID + "/" + id.QueryName + "/" + id.LogicalDate
}

func idOf(key string) partition.ID {
	var parts partition.Parts
	run, rest, _ := strings.Cut(key, "/")
	copy(parts[:], strings.Split(rest, "/"))
	parts[partition.Run] = run
	return parts.ID()
}

func runOf(key string) partition.RunID {
	run, _, _ := strings.Cut(key, "/")
	return partition.RunID(run)
}

func (r row) parse() (e Entry, err error) {
	err = r.parseInto(&e)
	return e, err
}

// parseInto uses the faster of the two decoders, since a large run has 100,000 rows.
func (r row) parseInto(e *Entry) error {
	if err := jsonv2.Unmarshal(r.entry, e); err != nil {
		return fmt.Errorf("%w: %w", ErrIndex, err)
	}
	return nil
}

func parseRows(rows []row) ([]Entry, error) {
	entries := make([]Entry, len(rows))
	for i, r := range rows {
		if err := r.parseInto(&entries[i]); err != nil {
			return entries[:i], err
		}
	}
	return entries, nil
}

func search(rows []row, key string) (int, bool) {
	return slices.BinarySearchFunc(rows, key, func(r row, key string) int { return strings.Compare(r.key, key) })
}

// rowsOf returns, sorted, the last of each partition's entries, and the runs' outcomes.
func rowsOf(entries []Entry, runs []events.Run) ([]row, error) {
	rows := make([]row, 0, len(entries)+len(runs))
	for _, run := range runs {
		line, err := json.Marshal(lineOf(run))
		if err != nil {
			return nil, err
		}
		rows = append(rows, row{keyOfOutcome(run.RunID), line})
	}
	for _, e := range slices.Backward(entries) {
		entry, err := json.Marshal(e)
		if err != nil {
			return nil, err
		}
		rows = append(rows, row{keyOf(e.ID), entry})
	}
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a.key, b.key) })
	return slices.CompactFunc(rows, func(a, b row) bool { return a.key == b.key }), nil
}

// merge joins two sorted lists. Where both have a key, the newer row stays.
func merge(older, newer []row) []row {
	if len(newer) == 0 {
		return older
	}
	merged := make([]row, 0, len(older)+len(newer))
	for _, r := range newer {
		i, replaces := search(older, r.key)
		merged = append(append(merged, older[:i]...), r)
		if replaces {
			i++
		}
		older = older[i:]
	}
	return append(merged, older...)
}

// A page holds up to maxPageRows, and ends with a run once it has minPageRows.
const minPageRows, maxPageRows = 1024, 4096

// paginate cuts sorted rows into pages.
func paginate(rows []row) [][]row {
	var pages [][]row
	for len(rows) > 0 {
		// Even shares leave each page room to grow.
		shares := (len(rows) + maxPageRows - 1) / maxPageRows
		end := (len(rows) + shares - 1) / shares
		for i := minPageRows; i < min(len(rows), maxPageRows); i++ {
			if runOf(rows[i].key) != runOf(rows[i-1].key) {
				end = i
				break
			}
		}
		pages, rows = append(pages, rows[:end]), rows[end:]
	}
	return pages
}

// page is what the catalog says of a file of rows.
type page struct {
	// Name has the number of the catalog that it was written for, and its rows' SHA-256.
	Name string `json:"name"`
	// First and Last are keys.
	First string `json:"first"`
	Last  string `json:"last"`
	// FromDate and ToDate are the first and the last logical date of its partitions. Version 1 lacks them.
	FromDate string `json:"from_date,omitempty"`
	ToDate   string `json:"to_date,omitempty"`
	// Tally is set if all rows are of one run.
	Tally *Tally `json:"tally,omitempty"`
}

func pageName(number uint64, text []byte) string {
	return fmt.Sprintf("%012d.%s.tsv.zst", number, digest(text))
}

func pageText(rows []row) (text []byte) {
	for _, r := range rows {
		text = fmt.Appendf(text, "%s\t%s\n", r.key, r.entry)
	}
	return text
}

func writePage(ctx context.Context, s store.Store, number uint64, rows []row) (page, error) {
	text := pageText(rows)
	p := page{Name: pageName(number, text), First: rows[0].key, Last: rows[len(rows)-1].key}
	partitions, _ := search(rows, firstRun)
	for _, r := range rows[partitions:] {
		date := r.key[strings.LastIndexByte(r.key, '/')+1:]
		p.FromDate, p.ToDate = min(cmp.Or(p.FromDate, date), date), max(p.ToDate, date)
	}
	if run := runOf(p.First); run == runOf(p.Last) && run != outcomes {
		p.Tally = &Tally{Run: run}
		for _, r := range rows {
			e, err := r.parse()
			if err != nil {
				return page{}, err
			}
			p.Tally.Count(e)
		}
	}
	var content bytes.Buffer
	if err := codec.Zstd.Compress(&content, bytes.NewReader(text)); err != nil {
		return page{}, err
	}
	return p, store.CreateOnce(ctx, s, pagesDir+"/"+p.Name, content.Bytes())
}

// read returns rows that point into buffer.
func (p page) read(ctx context.Context, s store.Store, buffer *bytes.Buffer) ([]row, error) {
	content, err := readAll(ctx, s, pagesDir+"/"+p.Name)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("%w: %w", ErrIndex, err)
	} else if err != nil {
		return nil, err
	}
	text, err := decompress(content, buffer)
	if err != nil || pageName(leadingNumber(p.Name), text) != p.Name {
		return nil, fmt.Errorf("%w: page %s has changed", ErrIndex, p.Name)
	}
	rows := make([]row, 0, bytes.Count(text, []byte{'\n'}))
	for line := range bytes.Lines(text) {
		key, entry, _ := bytes.Cut(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\t'})
		rows = append(rows, row{string(key), entry})
	}
	return rows, nil
}

func decompress(content []byte, buffer *bytes.Buffer) ([]byte, error) {
	r, err := codec.Zstd.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	buffer.Reset()
	_, err = buffer.ReadFrom(r)
	return buffer.Bytes(), err
}
