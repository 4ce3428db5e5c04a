package chaos

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/loadtest/gaql"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

type style int

const (
	numbered   style = iota
	unnumbered       // with Raw-Attempt
	bare             // without, until it has to retry
)

// job is a partition for an extractor to deliver.
type job struct {
	index     int
	seed      uint64
	style     style
	at, lasts time.Duration
	rows      int
}

// fetch is one attempt at a job. Each gets other rows from the API.
type fetch struct {
	job
	attempt wire.Attempt
	report  gaql.Report
	rand    *rand.Rand
}

func (j job) firstFetch() fetch {
	if j.style == bare {
		return j.fetch(0)
	}
	return j.fetch(1)
}

func (f fetch) next() fetch { return f.fetch(f.attempt.Number + 1) }

func (j job) fetch(attempt int64) fetch {
	seed := j.seed + uint64(attempt)
	return fetch{
		job:     j,
		attempt: wire.Attempt{ID: wire.NthID(j.index), Number: attempt},
		report:  gaql.Report{Seed: seed, Rows: j.rows},
		rand:    rand.New(rand.NewPCG(seed, 1)),
	}
}

// part stands for one message: the rows from one index up to another, or the end.
type part struct {
	from, to int
	end      bool
	broken   bool // with a row that is not JSON
}

const brokenRow = `{"metrics_ctr":NaN}`

// burst is sent without a pause, and leaves no gap once all of it has arrived.
type burst []part

func byOffset(a, b part) int { return cmp.Compare(a.from, b.from) }

// script returns the fetch's messages. Unnumbered ones go one by one. Numbered
// ones repeat, overlap, overtake each other and the end, and are at times broken.
func (f fetch) script(withEnd bool) []burst {
	var parts []part
	longest := 1 + f.rows/(1+f.rand.IntN(20))
	for from := 0; from < f.rows; {
		to := min(from+1+f.rand.IntN(longest), f.rows)
		parts = append(parts, part{from: from, to: to})
		from = to
	}
	if withEnd {
		end := part{from: f.rows, to: f.rows, end: true}
		parts = append(parts, end)
		if f.oneIn(6) {
			parts = append(parts, end)
		}
	}

	var script []burst
	for len(parts) > 0 {
		size := 1
		if f.style == numbered {
			size += f.rand.IntN(min(4, len(parts)))
		}
		b := slices.Clone(parts[:size])
		parts = parts[size:]
		if f.style == numbered {
			b = f.disorder(b)
		}
		script = append(script, b)
	}
	return script
}

// halves is a plain script for a fault that strikes in the middle.
func (j job) halves() [2]burst {
	return [2]burst{{{to: j.rows / 2}}, {{from: j.rows / 2, to: j.rows}, {from: j.rows, to: j.rows, end: true}}}
}

func (f fetch) disorder(b burst) burst {
	first := b[0]
	if reached := b[len(b)-1].to; reached > 0 && f.oneIn(4) {
		from := f.rand.IntN(reached)
		b = append(b, part{from: from, to: min(from+1+f.rand.IntN(50), reached)})
	}
	if f.oneIn(2) {
		f.rand.Shuffle(len(b), func(i, j int) { b[i], b[j] = b[j], b[i] })
	}
	if !first.end && f.oneIn(25) {
		first.broken = true
		b = slices.Insert(b, 0, first)
	}
	return b
}

func (f fetch) oneIn(n int) bool { return f.rand.IntN(n) == 0 }

func (f fetch) message(p part) *nats.Msg {
	if p.end {
		// Without a digest, wrong rows of the right number would be finalized.
		var digest string
		if f.seed%4 == 0 {
			digest, _ = f.report.Digest()
		}
		return f.attempt.End(p.to, digest)
	}
	body := f.report.Append(nil, p.from, p.to)
	if p.broken {
		body = append(body, brokenRow...)
	}
	msg := f.attempt.Rows(body)
	if f.style == numbered {
		msg = f.attempt.RowsAt(p.from, body)
	}
	switch (f.seed + uint64(p.to)) % 8 {
	case 0:
		msg.Header.Set("Content-Encoding", "zstd")
		msg.Data = zstd.EncodeTo(nil, body)
	case 1:
		msg.Header.Set("Content-Encoding", "gzip")
		msg.Data = gzipped(body)
	}
	return msg
}

func gzipped(body []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(body) // a bytes.Buffer does not fail
	w.Close()
	return out.Bytes()
}
