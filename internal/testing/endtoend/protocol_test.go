package endtoend

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

func TestTheContractsExampleIsStoredByteForByte(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const p, row = part("1234567890"), `{"campaign_name":"Brand"}`
		r := newScene(t, s)
		r.Sinkworker("init")
		first := r.send(p.message("rows", row))
		end, err := r.Stream("RAW").GetMsg(t.Context(), r.send(p.end(1)))
		r.must(err)
		r.StartWorker()

		r.wantPartition(p, row+"\n")
		want := fmt.Sprintf(`{
  "source": "google_ads",
  "customer_id": "1234567890",
  "query_name": "campaign_daily",
  "logical_date": "2024-06-01",
  "run_id": "2024-06-02T04:05:06.789Z",
  "extracted_at": %q,
  "schema_version": "v1",
  "record_count": 1,
  "api_version": "v16",
  "query_hash": "9f2c",
  "payload_sha256": "%x",
  "payload_bytes": 26,
  "sink": {"version":1,"payload":"payload.jsonl","attempt":0,"cursor":{"origin":%d,"sequence":%[4]d,"end":%[4]d,"time":%[5]q}}
}
`, end.Time.UTC().Format("2006-01-02T15:04:05.000Z"), sha256.Sum256([]byte(row+"\n")), first, end.Sequence, end.Time.UTC().Format(time.RFC3339Nano))
		if got := r.File(p.path() + "/metadata.json"); got != want {
			t.Errorf("the metadata is\n%s\nwant\n%s", got, want)
		}
		if r.wantNoRejections(); r.Count("RAW_EVENTS") != 1 {
			t.Errorf("there are %d events", r.Count("RAW_EVENTS"))
		}
	})
}

func TestTheFirstBatchArrivesAfterTheEnd(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const p = part("1")
		r := newScene(t, s, "SINK_GAP_TIMEOUT="+never)
		r.StartWorker()
		// The answer to the bad message shows that the worker has seen those before it.
		r.send(p.numbered(1, 2), p.numbered(2, 3), p.numberedEnd(3), p.message("end", "probe"))
		r.rejected(p, "invalid_metadata")
		r.wantNoFolder(p)
		r.send(p.numbered(0, 1), p.numbered(1, 2))
		r.wantPartition(p, p.rows(0, 3))
	})
}

// The stories share a worker, which shows that none of them holds up another.
func TestWhatExtractorsSend(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		shared := newScene(t, s, "SINK_GAP_TIMEOUT=3s")
		shared.StartWorker()
		for i, story := range []struct {
			name string
			run  func(*scene, part)
		}{
			{"an offset far ahead and then silence", farOffset},
			{"large numbers keep their digits", digits},
			{"every kind of text is kept", text},
			{"a bare NaN is named", notANumber},
			{"compressed bodies", compressedBodies},
			{"a customer ID that could be a path", pathLikeCustomers},
			{"an end alone", endAlone},
			{"an unnumbered batch is rejected and resent", lostPlace},
			{"a second fetch under one attempt", secondFetch},
			{"an abort leaves nothing staged", abort},
			{"headers that the broker or its client would act on", trickyHeaders},
			{"a bad message of the largest size", largestDeadLetter},
		} {
			t.Run(story.name, func(t *testing.T) {
				r := *shared
				r.T, r.Rig = t, shared.For(t)
				story.run(&r, part(fmt.Sprint(i)))
			})
		}
		shared.rejected("0", "missing_rows")
		shared.AwaitTrimmed()
	})
}

// farOffset is rejected while the other stories run.
func farOffset(r *scene, p part) { r.send(p.numbered(100, 101)) }

func digits(r *scene, p part) {
	const fields = `"id":9007199254740993,"cost":1.10`
	r.send(p.message("rows", "{"+fields+"}"), p.message("end", "{"+fields+","+metadata(1)[1:]))
	r.wantPartition(p, "{"+fields+"}\n")
	stored := strings.Join(strings.Fields(r.File(p.path()+"/metadata.json")), "")
	if announced := string(r.finalized(p).Data.Metadata); !strings.Contains(stored, fields) || !strings.Contains(announced, fields) {
		r.Errorf("stored %s and announced %s", stored, announced)
	}
}

func text(r *scene, p part) {
	var payload string
	// The lengths shift each character across every buffer's edge.
	for i := range 9 {
		row := fmt.Sprintf("{\"name\": \"%s%s\"}\n", strings.Repeat("x", i), strings.Repeat("äö語😀\u2028<&>", 12_000))
		payload += row
		r.send(p.message("rows", row))
	}
	r.send(p.end(9))
	r.wantPartition(p, payload)
}

func notANumber(r *scene, p part) {
	for attempt, word := range []string{"NaN", "Infinity"} {
		sequence := r.send(p.message("rows", `{"ctr":`+word+`}`, "Raw-Attempt", fmt.Sprint(attempt)))
		e := r.event("partition.rejected."+p.tokens(), func(e event) bool { return e.Data.Sequence == sequence })
		if e.Data.Reason != "invalid_row" || !strings.Contains(e.Data.Detail, "row 0, byte 7: a bare "+word) {
			r.Errorf("got %+v", e.Data)
		}
	}
	r.send(p.message("rows", `{"ctr":"NaN"}`, "Raw-Attempt", "2"), p.message("end", metadata(1), "Raw-Attempt", "2"))
	r.wantPartition(p, `{"ctr":"NaN"}`+"\n")
}

func compressedBodies(r *scene, p part) {
	var gzipped bytes.Buffer
	w := gzip.NewWriter(&gzipped)
	_, err := w.Write([]byte(p.rows(2, 4)))
	r.must(err)
	r.must(w.Close())
	enc, err := zstd.NewWriter(nil)
	r.must(err)
	inZstd := func(plain string) string { return string(enc.EncodeAll([]byte(plain), nil)) }

	r.send(
		p.message("rows", inZstd(strings.Repeat("{}\n", 6<<20)), "raw-attempt", "1", "raw-offset", "4", "Content-Encoding", "zstd"),
		p.message("rows", gzipped.String(), "raw-attempt", "1", "raw-offset", "2", "content-encoding", "gzip"),
		p.message("rows", inZstd(p.rows(0, 2)), "raw-attempt", "1", "raw-offset", "0", "Content-Encoding", "zstd"),
		p.message("end", inZstd(metadata(4)), "raw-attempt", "1", "Content-Encoding", "zstd"))
	r.rejected(p, "too_large")
	r.wantPartition(p, p.rows(0, 4))
}

func pathLikeCustomers(r *scene, _ part) {
	before := r.Files("google_ads")
	// A dot would end the token, so a path can only try its luck in later ones.
	for _, customer := range []part{"123-456-7890", "---", "/x", "x./"} {
		r.send(customer.unnumbered(0, 1))
		sequence := r.send(customer.end(1))
		e := r.event("partition.rejected.google_ads.>", func(e event) bool { return e.Data.Sequence == sequence })
		if e.Data.Reason != "invalid_subject" || !strings.HasPrefix(string(customer), e.Data.CustomerID) {
			r.Errorf("%s: got %+v", customer, e.Data)
		}
	}
	if e := r.rejected("_", "invalid_subject"); !strings.Contains(e.Data.Detail, "send 1234567890") {
		r.Errorf("got %+v", e.Data)
	}
	if after := r.Files("google_ads"); !slices.Equal(after, before) {
		r.Errorf("the store now holds %q", after)
	}
}

func endAlone(r *scene, p part) {
	r.send(p.end(5))
	r.rejected(p, "count_mismatch")
	r.wantNoFolder(p)
	r.send(p.end(0))
	r.wantPartition(p, "")
}

func lostPlace(r *scene, p part) {
	r.send(p.unnumbered(0, 1), p.message("rows", "{"), p.unnumbered(2, 3), p.end(3), p.unnumbered(1, 2))
	last := r.send(p.end(3))
	r.event("partition.rejected."+p.tokens(), func(e event) bool { return e.Data.Sequence == last && e.Data.Reason == "spoiled_attempt" })
	r.wantNoFolder(p)
}

func secondFetch(r *scene, p part) {
	a, b, c := p.rows(0, 1), p.rows(1, 2), p.rows(2, 3)
	r.send(p.at(0, a+b), p.at(0, c+a+b), p.numberedEnd(3))
	r.rejected(p, "spoiled_attempt")
	r.send(p.message("rows", c+a+b, "Raw-Attempt", "2"), p.message("end", metadata(3), "Raw-Attempt", "2"))
	r.wantPartition(p, c+a+b)
}

func abort(r *scene, p part) {
	staged := func(want bool) {
		r.until(func() error {
			if names := r.Files("_staging/google_ads." + string(p)); (names != nil) != want {
				return fmt.Errorf("the staging holds %q", names)
			}
			return nil
		})
	}
	r.send(p.unnumbered(5, 8))
	staged(true)
	r.send(p.message("abort", ""))
	r.rejected(p, "aborted")
	staged(false)
	r.send(p.unnumbered(0, 2), p.end(2))
	r.wantPartition(p, p.rows(0, 2))
}

func trickyHeaders(r *scene, p part) {
	r.send(p.message("rows", "", "Status", "404", "Raw-Attempt", "1", "Raw-Offset", "0", "Nats-Expected-Stream", "RAW", "Nats-Msg-Id", "x"))
	r.rejected(p, "invalid_row")
	r.send(p.numbered(0, 1), p.numberedEnd(1))
	r.wantPartition(p, p.rows(0, 1))
}

func largestDeadLetter(r *scene, p part) {
	msg := p.at(0, "")
	msg.Data = make([]byte, int(r.nc.MaxPayload())-(msg.Size()-len(msg.Subject)))
	_, _ = rand.Read(msg.Data)
	sequence := r.send(msg)
	r.rejected(p, "invalid_row")

	var original []byte
	for index := range 3 {
		chunk, err := r.Stream("RAW_DLQ").GetLastMsgForSubject(r.Context(), fmt.Sprintf("dlq.v2.*.*.*.*.*.%d.%d", sequence, index))
		r.must(err)
		_, piece, _ := bytes.Cut(chunk.Data, []byte("\n"))
		original = append(original, piece...)
	}
	if string(original) != msg.Subject+"\r\nRaw-Attempt: 1\r\nRaw-Offset: 0\r\n\r\n"+string(msg.Data) {
		r.Errorf("the dead letter is not the message: %.200q", original)
	}
}

func TestResendingAfterTheDuplicateWindowAddsNoRow(t *testing.T) {
	const p, row = part("1"), "{\"same\":true}\n"
	r := newScene(t, onDisk(t))
	r.StartWorker()
	cfg := r.Stream("RAW").CachedInfo().Config
	cfg.Duplicates = 100 * time.Millisecond
	_, err := r.js.UpdateStream(t.Context(), cfg)
	r.must(err)
	verdicts, err := r.nc.SubscribeSync("partition.finalized." + p.tokens())
	r.must(err)

	storeTwice := func(id string, msg *nats.Msg) {
		msg.Header.Set(jetstream.MsgIDHeader, id)
		first := r.send(msg)
		r.until(func() error {
			if r.send(msg) == first {
				return fmt.Errorf("%s is still a duplicate", id)
			}
			return nil
		})
	}
	storeTwice("first", p.at(0, row))
	r.send(p.at(1, row))
	storeTwice("end", p.numberedEnd(2))
	storeTwice("late", p.at(1, row))

	r.wantPartition(p, row+row)
	r.wantNoRejections()
	if heard, _, _ := verdicts.Pending(); heard != 2 || r.Count("RAW_EVENTS") != 1 {
		t.Errorf("the extractor heard %d verdicts, and loaders %d", heard, r.Count("RAW_EVENTS"))
	}
}

func TestAMessageVanishesFromTheMiddleOfTheStream(t *testing.T) {
	const p = part("1")
	r := newScene(t, onDisk(t), "SINK_GAP_TIMEOUT=300ms")
	r.Sinkworker("init")
	vanishing := r.send(p.numbered(0, 10), p.numbered(10, 20))
	end := r.send(p.numbered(20, 30), p.numberedEnd(30))
	r.must(r.Stream("RAW").DeleteMsg(t.Context(), vanishing))
	r.StartWorker()

	e := r.event("partition.rejected."+p.tokens(), func(e event) bool { return e.Data.Sequence == end })
	if first := r.rejected(p, "missing_rows"); e.Data.Reason != "missing_rows" || e.Data.NextOffset != 10 || !strings.Contains(first.Data.Detail, "lacked rows 10 to 19 ") {
		t.Errorf("got %+v and %+v", first.Data, e.Data)
	}
	r.send(p.numbered(10, 30), p.numberedEnd(30))
	r.wantPartition(p, p.rows(0, 30))
}

func TestThreeRowsThenSilenceThenALateEnd(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const p = part("1")
		r := newScene(t, s)
		w := r.StartWorker()
		r.send(p.unnumbered(0, 3))
		r.AwaitTrimmed()
		r.wantNoFolder(p)
		w.AwaitRoute("/metrics", http.StatusOK, "sinkworker_partitions_unfinished 1\n")
		w.AwaitRoute("/metrics", http.StatusOK, "sinkworker_partitions_open 0\n")
		if ls := r.Sinkworker("ls", "--incomplete"); !strings.Contains(ls, p.path()) {
			t.Errorf("the incomplete partitions are %q", ls)
		}

		r.send(p.end(3))
		r.wantPartition(p, p.rows(0, 3))
		r.wantNoStaging()
	})
}
