package webui_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestALetterShowsItsBadRowWholeAndMarkedAndIsSavedDecompressed(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	long := strings.Repeat("新商品", 260)
	var body, packed bytes.Buffer
	for i := range 500 {
		value := fmt.Sprint(i)
		if i == 399 {
			value = "NaN"
		}
		fmt.Fprintf(&body, "{\"name\":%q,\"clicks\":%s}\n", long, value)
	}
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write(body.Bytes())
	rig.Check(t, errors.Join(err, packer.Close()))
	bad, sound := idIn(tonight, "111", "ads"), idIn(tonight, "222", "ads")
	s.sendWithHeader(bad, nats.Header{"Raw-Attempt": {"1"}, "Raw-Offset": {"500"}, "Content-Encoding": {"gzip"}}, packed.Bytes())
	s.finalize(s.begin(sound, 1, long))
	s.AwaitTrimmed()

	letter := s.follow(pageOf(bad), "See the message")
	s.await(letter, "row 399 of this message, and row 899 of its partition", long, `898 {"name":"`+long+`","clicks":398}`, "381 to 400 of 500")
	if page := s.ask(http.MethodGet, "", letter).body; !strings.Contains(page, "clicks&#34;:<mark>N</mark>aN}") {
		t.Errorf("the fault is not marked: %s", page)
	}
	s.await(s.follow(letter, "Next"), "row 899 of its partition", `900 {"name"`, "401 to 420 of 500")
	if saved := s.ask(http.MethodGet, "", s.follow(letter, "Save all of it")); saved.body != body.String() || !strings.HasPrefix(saved.header.Get("Content-Disposition"), "attachment") {
		t.Errorf("%d bytes are saved, with %v", len(saved.body), saved.header)
	}
	s.await(pageOf(sound), "First rows", `{"id":0,"campaign_name":"`+long+`"}`)
}

func TestADetailThatBeginsWithAFieldKeepsItsSpelling(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	id := idIn(tonight, "111", "ads")
	s.sendRaw(id, `{"id":1}`)
	parts := id.Parts()
	_, err := s.JetStream().Publish(rig.Context(t), "raw."+strings.Join(parts[:], ".")+".end", []byte(`{"record_count":2,"schema_version":"v1","api_version":"v16","query_hash":"9f2c","extracted_at":"2024-06-03T04:00:00Z"}`))
	rig.Check(t, err)
	s.await(pageOf(id), "rejected count_mismatch record_count is 2")
}

func TestTheNewestAndTheOldestOfManyLettersAreInReach(t *testing.T) {
	rig.OfSize(t)
	t.Parallel()
	s := newScene(t, rig.Options{})
	for i := range 2101 {
		s.sendRaw(idIn(tonight, fmt.Sprint(100000+i), "ads"), `{"ctr":NaN}`)
	}
	s.AwaitTrimmed()
	s.await("letters", "All 2,101", "102100 · ads", "1 to 50 of 2,101")
	s.await(s.follow("letters", "Next"), "102050 · ads", "51 to 100 of 2,101")
	s.await("letters?page=43", "100000 · ads", "2,101 to 2,101 of 2,101")
	s.await("letters?customer_id=101-234&query_name=ads&logical_date=2024-06", "All 1", "101234 · ads")
}

func TestOldRunsOldPartitionsAndAllThatIsSetAsideAreInReach(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.refuseAll("warehouse", "no such column")
	for night := range 26 {
		start := time.Date(2024, 5, 2+night, 4, 0, 0, 0, time.UTC)
		for _, customer := range []string{"111", "222"} {
			s.send(on(start.AddDate(0, 0, -1).Format(time.DateOnly), idIn(client.NewRunID(start), customer, "ads")), 1)
		}
	}
	s.await("runs", "Mon 27 May 2024", "Wed 8 May 2024", "1 to 20 Next")
	s.await(s.follow("runs", "Next"), "Tue 7 May 2024", "Thu 2 May 2024", "21 to 26 of 26")
	s.await("runs?logical_date=2024-05-02&customer_id=111", "Size Fri 3 May 2024, 04:00:00 – no plan 1 finalized")
	s.await("run?id=2024-05-03T04:00:00.000Z", "For comparison only", "Thu 2 May 2024")

	s.await("partitions?customer_id=1-11&logical_date=2024-05-02", "State 111 · ads · 2024-05-02 google_ads · run Fri 3 May 2024, 04:00:00 ✓ finalized Read-only")
	s.await(s.follow("partitions?query_name=ads", "Next"), "111 · ads · 2024-05-01", "51 to 52 of 52")
	s.await("partitions?logical_date=May", `logical_date "May" is not a real date`)

	s.await("loaders", "has set aside 52", "1 to 20 of 52")
	s.await(s.follow("loaders", "Next"), "Only warehouse is shown", "21 to 40 of 52")
	s.await("loaders?customer_id=222&logical_date=05-02", "Reason", "222 · ads · 2024-05-02", "no such column What to do")
}
