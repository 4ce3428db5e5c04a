package webui

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

const lettersOnAPage, rowsOnAPage = 50, 20

func lettersOf(ctx context.Context, system query.System) ops.DeadLetters {
	return ops.System{Broker: system.Broker, Sink: system.Sink}.DeadLetters(ctx)
}

type letterSearch struct {
	search
	Reason events.Reason
	span   span
}

type letterList struct {
	page paged[events.LetterSummary]
	// reasons counts the letters that the search finds, whatever reason it asks for.
	reasons map[events.Reason]int64
	noStore error
}

func (v *view) findLetters(wanted letterSearch) (letterList, error) {
	return askBroker(v, &v.letterLists, wanted, func(ctx context.Context) (list letterList, err error) {
		all := lettersOf(ctx, v.system)
		list.reasons, list.noStore = map[events.Reason]int64{}, all.NoStore
		found := iterate.Only(all.List(ctx, ops.LetterFilter{}), func(letter events.LetterSummary) bool {
			if !wanted.matches(deadletter.PartitionOf(letter).Key) {
				return false
			}
			list.reasons[letter.Reason]++
			return wanted.Reason == "" || wanted.Reason == letter.Reason
		})
		list.page, err = sortAndCut(found, func(a, b events.LetterSummary) int { return cmp.Compare(b.Sequence, a.Sequence) }, wanted.span)
		return list, err
	})
}

type lettersPage struct {
	Search  search
	Reason  events.Reason
	Chips   []chip
	Letters paged[events.LetterSummary]
}

func showLetters(r *request) (lettersPage, error) {
	r.Title = "Dead letters"
	p := lettersPage{Search: r.search(), Reason: events.Reason(r.param("reason"))}
	span, err := r.span("page", lettersOnAPage)
	if err != nil {
		return p, err
	}
	list, err := r.view.findLetters(letterSearch{p.Search, p.Reason, span})
	r.got(query.TheStore, list.noStore)
	p.Letters, p.Chips = list.page.linked(r), []chip{{URL: r.with("reason", ""), Current: p.Reason == ""}}
	for _, reason := range slices.Sorted(maps.Keys(list.reasons)) {
		p.Chips[0].Count += list.reasons[reason]
		p.Chips = append(p.Chips, chip{Words: string(reason), URL: r.with("reason", string(reason)), Count: list.reasons[reason], Current: reason == p.Reason})
	}
	return p, err
}

func (v *view) letter(text string) (events.DeadLetter, error) {
	sequence, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return events.DeadLetter{}, badRequestError{fmt.Errorf("the sequence %s is not a whole number", partition.Quote(text))}
	}
	return askBroker(v, &v.letters, sequence, func(ctx context.Context) (events.DeadLetter, error) {
		all := lettersOf(ctx, v.system)
		letter, err := all.Get(ctx, sequence)
		switch {
		case !errors.Is(err, ops.ErrNoLetter):
			return letter, err
		case all.NoStore != nil:
			return letter, downError("the broker lacks this letter, and the store, which may have it, does not answer")
		default: // The rest of that message is for a terminal.
			return letter, fmt.Errorf("%w %d; it may have been replayed or have expired", ops.ErrNoLetter, sequence)
		}
	})
}

type letterPage struct {
	events.DeadLetter
	Decompressed bool
	// Numbered means that the message says where in the partition its rows belong.
	Numbered bool
	// Bad is the row for which it was rejected, if there is one.
	Bad  *shownRow
	Rows paged[shownRow]
}

// shownRow is a whole row. The bad one is in three parts, of which Fault is the character at fault.
type shownRow struct {
	// InMessage counts from 0, and Number from the message's offset in the partition.
	InMessage, Number int64
	Bad               bool
	Text, Fault, Rest string
}

func showLetter(r *request) (letterPage, error) {
	r.Title = "Dead letter"
	letter, err := r.view.letter(r.param("sequence"))
	if err != nil {
		return letterPage{}, err
	}
	r.Title = fmt.Sprint("Dead letter ", letter.Sequence)
	span, err := r.span("page", rowsOnAPage)
	if err != nil {
		return letterPage{}, err
	}
	header, _ := events.ParseHeader(events.Rows, letter.Header) // It gives what it can read.
	body, decompressed := deadletter.ReadableBody(letter)
	p := letterPage{DeadLetter: letter, Decompressed: decompressed, Numbered: header.Numbered && letter.Reason != events.InvalidHeader}
	if !p.Numbered {
		header.Offset = 0
	}
	_, invalid := jsonl.ParseRows(body)
	fault, faulty := errors.AsType[*jsonl.RowError](invalid)
	faulty = faulty && (letter.Reason == events.InvalidRow || letter.Reason == events.TooLarge)
	if faulty && r.param("page") == "" {
		span.number = fault.Row/rowsOnAPage + 1
	}

	var head []shownRow
	var total int64
	for start, end := range rowsIn(body) {
		row := shownRow{InMessage: total, Number: header.Offset + total, Bad: faulty && total == int64(fault.Row)}
		if row.Bad {
			row.setFault(body[start:end], fault.Byte-start)
			p.Bad = &row
		} else if len(head) < span.end() {
			row.Text = asText(body[start:end])
		}
		if total++; len(head) < span.end() {
			head = append(head, row)
		}
	}
	p.Rows = cut(head, int(total), span).linked(r)
	return p, nil
}

func (row *shownRow) setFault(text []byte, at int) {
	at = min(max(at, 0), len(text))
	_, size := utf8.DecodeRune(text[at:])
	row.Text, row.Fault, row.Rest = asText(text[:at]), asText(text[at:at+size]), asText(text[at+size:])
}

func asText(data []byte) string { return strings.ToValidUTF8(string(data), "\uFFFD") }

// rowsIn yields where each row of a body starts and ends. One that is not JSON ends with the
// line that has the fault.
func rowsIn(body []byte) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for end := len(body) - len(bytes.TrimPrefix(body, []byte("\uFEFF"))); ; {
			start := len(body) - len(bytes.TrimLeft(body[end:], " \t\r\n"))
			if start == len(body) {
				return
			}
			var err error
			if end, err = jsonl.ScanValue(body, start); err != nil {
				rest, _, _ := bytes.Cut(body[end:], []byte("\n"))
				end += len(rest)
			}
			if !yield(start, end) {
				return
			}
		}
	}
}

// serveBody gives a letter's body as a file, decompressed.
func serveBody(s *source) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, asked *http.Request) {
		var letter events.DeadLetter
		var err error
		if !s.consult(asked.Context(), func(v *view, _ []query.Unchecked) { letter, err = v.letter(asked.URL.Query().Get("sequence")) }) {
			return
		}
		if err != nil {
			http.Error(w, err.Error(), statusOf(err))
			return
		}
		body, _ := deadletter.ReadableBody(letter)
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="letter-%d.jsonl"`, letter.Sequence))
		_, _ = w.Write(body) // The browser may have gone.
	})
}
