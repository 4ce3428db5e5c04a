package deadletter

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// The samples, and their names, are what a release stored. They never change; a new format adds its own.
const (
	file1    = "_sinkworker/dead-letters/0000179817144825/00001798171448258545.letter"
	subject1 = "dlq.1798171448258545."
	file2    = "_sinkworker/letters/v2/4e88c6d2/00001798171448258545.28b3feac.261daee5.c098cf05.4b27c589.letter"
	subject2 = "dlq.v2.4e88c6d2.28b3feac.261daee5.c098cf05.4b27c589.1798171448258545."
)

var sampleLetter = events.DeadLetter{
	LetterSummary: events.LetterSummary{
		Sequence: victim, Received: time.Date(2024, 6, 2, 4, 5, 7, 0, time.UTC), Size: 128,
		Subject:   "raw.google_ads.1234567890.campaign_daily.2024-06-01.2024-06-02T04:05:06.789Z.rows",
		Rejection: events.Rejection{Reason: events.InvalidRow, Detail: "a bare NaN is not JSON"},
	},
	Header: map[string][]string{"Raw-Attempt": {"1"}, "Raw-Offset": {"50"}},
	Body:   []byte(`{"ctr":NaN}`),
}

func sample(t *testing.T, name string) []byte {
	content, err := os.ReadFile("testdata/v1/" + name)
	rig.Check(t, err)
	return content
}

// Format 2 has other names than format 1, for the same content.
func TestALetterOfEachFormatIsCountedFoundReadAndRemoved(t *testing.T) {
	inStore := func(name, content string) func(*testing.T, *Letters) {
		return func(t *testing.T, l *Letters) {
			rig.Check(t, l.files.store.Create(t.Context(), name, store.Bytes(sample(t, content))))
			rig.Check(t, l.files.store.Create(t.Context(), name+".bak", store.Bytes(nil)))
		}
	}
	inStream := func(prefix string) func(*testing.T, *Letters) {
		return func(t *testing.T, l *Letters) {
			for _, index := range []string{"1", "0"} {
				message(prefix+index, string(sample(t, "dead-letter."+index)))(t, l)
			}
		}
	}
	t.Parallel()
	for name, plant := range map[string]func(*testing.T, *Letters){
		"1 in the store":    inStore(file1, "00001798171448258545.letter"),
		"1 with a checksum": inStore(file1, "with-checksum.letter"),
		"1 in the stream":   inStream(subject1),
		"2 in the store":    inStore(file2, "with-checksum.letter"),
		"2 in the stream":   inStream(subject2),
	} {
		t.Run(name, func(t *testing.T) {
			l, _ := start(t, new(time.Now()))
			plant(t, l)
			count := func() uint64 {
				inStream, err := CountInStream(t.Context(), l.broker)
				rig.Check(t, err)
				inStore, _, err := l.CountInStore(t.Context())
				rig.Check(t, err)
				return inStream + inStore
			}
			own := partition.Selector(PartitionOf(sampleLetter.LetterSummary).Parts())
			if all, picked, others := listed(t, l), listedOf(t, l, own), listedOf(t, l, partition.Selector{partition.CustomerID: "7"}); count() != 1 ||
				!slices.Equal(all, []uint64{victim}) || !slices.Equal(picked, all) || others != nil {
				t.Errorf("counted %d; listed %v, for its partition %v, and for another %v", count(), all, picked, others)
			}
			if got, err := l.Get(t.Context(), victim); err != nil || !reflect.DeepEqual(got, sampleLetter) {
				t.Errorf("got %+v, %v", got, err)
			}
			if got, err := l.Read(t.Context(), sampleLetter.LetterSummary); err != nil || !reflect.DeepEqual(got, sampleLetter) {
				t.Errorf("read %+v, %v", got, err)
			}
			if rig.Check(t, l.Delete(t.Context(), sampleLetter.LetterSummary)); count() != 0 || listed(t, l) != nil {
				t.Error("it is still there")
			}
		})
	}
}

func TestALetterThatWorkersOfTwoReleasesHaveStoredIsOneLetter(t *testing.T) {
	l, r := start(t, new(time.Now()))
	message(subject1+"1", string(sample(t, "dead-letter.1")))(t, l)
	rig.Check(t, l.files.store.Create(t.Context(), file1, store.Bytes(sample(t, "with-checksum.letter"))))
	rig.Check(t, errors.Join(l.files.put(t.Context(), sampleLetter), l.stream.put(t.Context(), sampleLetter)))
	if got := listed(t, l); !slices.Equal(got, []uint64{victim}) {
		t.Errorf("listed %v", got)
	}
	rig.Check(t, l.Delete(t.Context(), sampleLetter.LetterSummary))
	if left := listed(t, l); left != nil || r.Count(broker.DeadLettersStream) != 0 {
		t.Errorf("%v are left", left)
	}
}

func TestTheExpiryKeyOfFormat1IsRead(t *testing.T) {
	l, r := start(t, new(time.Now()))
	_, err := r.JetStream().Publish(t.Context(), "$KV.RAW_STATE.expiry", sample(t, "expiry.json"))
	rig.Check(t, err)
	var got expiry
	_, err = broker.ReadKey(t.Context(), l.broker, expiryKey, &got)
	if want := (expiry{time.Date(2024, 6, 2, 5, 0, 0, 0, time.UTC), 4100, 1798171448258545}); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}
