package webui_test

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

type reply struct {
	status int
	header http.Header
	// body is as it came, and text without its markup.
	body, text string
}

var tags = regexp.MustCompile(`(<[^>]*>|\s)+`)

// ask returns a page as plain text. The host name, if given, goes only into the header.
func (s *scene) ask(method, host, page string) reply {
	request, err := http.NewRequestWithContext(rig.Context(s.t), method, s.url+page, nil)
	rig.Check(s.t, err)
	request.Host = host
	response, err := http.DefaultTransport.RoundTrip(request)
	rig.Check(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Check(s.t, err)
	return reply{response.StatusCode, response.Header, string(body), html.UnescapeString(tags.ReplaceAllString(string(body), " "))}
}

// await waits until a page has some texts, in their order.
func (s *scene) await(page string, texts ...string) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		whole := s.ask(http.MethodGet, "", page).text
		rest := whole
		for _, text := range texts {
			_, after, found := strings.Cut(rest, text)
			if !found {
				return fmt.Errorf("/%s lacks %q in its place: %s", page, text, whole)
			}
			rest = after
		}
		return nil
	})
}

// lacks checks that a page has none of some texts now.
func (s *scene) lacks(page string, texts ...string) {
	s.t.Helper()
	whole := s.ask(http.MethodGet, "", page).text
	for _, text := range texts {
		if strings.Contains(whole, text) {
			s.t.Errorf("/%s has %q: %s", page, text, whole)
		}
	}
}

// follow returns the URL of the first link with some text or title.
func (s *scene) follow(page, text string) string {
	s.t.Helper()
	body := s.ask(http.MethodGet, "", page).body
	link := regexp.MustCompile(`href="([^"]*)"(?:[^>]*>| title=")` + regexp.QuoteMeta(text)).FindStringSubmatch(body)
	if link == nil {
		s.t.Fatalf("/%s has no link %q: %s", page, text, body)
	}
	return html.UnescapeString(link[1])
}

func TestATroubledNightIsShownWithTheTroubleFirst(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.troubledNight()
	run := pageOfRun(tonight)
	s.await("", "nightly is overdue: its run of Mon 3 Jun 2024, 04:00:00 lacks 3 of 6 partitions", "has 1 rejected partition",
		"It lacks ✕ 1 rejected ○ 1 missing … 1 unfinished Begin with 333 · ads · 2024-06-02", "3 of 6", "6 of 6")
	s.await(run, "3 of 6 planned", "333 ✕ rejected ○ missing", "222 ▼ 4 −90% … unfinished", "111 ✓ 44 +10% ✓ 40 ±0%")
	s.await(run+"&state=dropped", "Customer ads 222 ▼ 4 −90% Trouble")
	s.await(run+"&customer_id=1-11&query_name=KEY", "Customer keywords 111 ✓ 40 ±0% Trouble")
	s.await(pageOfRun(yesterday), "complete", "6 of 6 planned")
	s.await(pageOf(idIn(tonight, "333", "ads")), "rejected invalid_row", "NaN", "sinkworker dlq ls --long --source google_ads --customer-id 333", "See the message")
	s.await(pageOf(idIn(tonight, "333", "keywords")), "missing", "extractor's log", "Other dates", "2024-06-01", "finalized")
	s.await(pageOf(idIn(tonight, "111", "ads")), "It has 44 rows", `{"id":19,"campaign_name":"Brand"} Other runs`, `"record_count": 44`)
	s.await("letters", "1 invalid_row", "333 · ads · 2024-06-02 google_ads · run Mon 3 Jun 2024, 04:00:00")

	for page, status := range map[string]int{
		"run?id=tonight": 400, run + "&state=lost": 400, run + "&page=0": 400, run + "&page=9000000": 200, "runs?page=9000000": 200, "partition": 400,
		"letter?sequence=x": 400, "letter?sequence=9999": 404, "body?sequence=9999": 404, "pipeline?name=weekly": 404, "workers": 404,
	} {
		if got := s.ask(http.MethodGet, "", page); got.status != status {
			t.Errorf("/%s answers %d, want %d: %s", page, got.status, status, got.text)
		}
	}
}

func TestTheConsoleAnswersOnlyUnderItsOwnNamesAndOnlyLooks(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{}, "--url", "https://ops.test/tools/sink/")
	for _, c := range []struct {
		method, host, page string
		status             int
	}{
		{"GET", "localhost:1234", "", 200},
		{"GET", "OPS.test", "loaders", 200},
		{"GET", "ops.test", "tools/sink/loaders", 200},
		{"GET", "ops.test", "tools/sink/static/style.css", 200},
		{"GET", "ops.test", "tools/sink", 302},
		{"GET", "other.test", "", 421},
		{"GET", "localhost.other.test", "", 421},
		{"POST", "", "letters", 405},
		{"GET", "", "pages/frame.html", 404},
	} {
		got := s.ask(c.method, c.host, c.page)
		if got.status != c.status || !strings.HasPrefix(got.header.Get("Content-Security-Policy"), "default-src 'none';") {
			t.Errorf("%v: got %d with %v", c, got.status, got.header)
		}
	}
	for _, page := range []string{"/", "/run", "/static/style.css"} {
		if status, _, err := s.worker.Get(page); status != http.StatusNotFound {
			t.Errorf("the worker answers %s with %d (%v)", page, status, err)
		}
	}
}

func TestNoPageWritesToTheStore(t *testing.T) {
	t.Parallel()
	s := newSceneOnS3(t)
	s.troubledNight()
	rig.Check(t, s.worker.Stop(rig.Context(t)))
	s.proxy.ResetCounts()
	s.startConsole()
	s.await("", "No worker is running")
	s.await(pageOfRun(tonight), "3 of 6 planned")
	s.await("pipeline?name=nightly", "Logical dates", "ads")
	s.await(pageOf(idIn(tonight, "111", "ads")), "It has 44 rows")
	s.await("letters", "1 invalid_row")
	s.await("loaders", "No loader")
	if counts := s.proxy.Counts(); len(counts) != 3 || counts[s3test.GetObject] == 0 || counts[s3test.HeadObject] == 0 || counts[s3test.ListObjects] == 0 {
		t.Errorf("the console's requests were %v", counts)
	}
}

func TestTenTabsShareWhatOneReadsFromTheStore(t *testing.T) {
	t.Parallel()
	s := newSceneOnS3(t)
	s.send(idIn(tonight, "111", "ads"), 3)
	rig.Check(t, s.worker.Stop(rig.Context(t)))

	// cost tries again if its tabs straddle the moment at which answers are renewed.
	cost := func(tabs int) (requests int) {
		rig.Eventually(t, func() error {
			defer s.startConsole().Kill()
			s.proxy.ResetCounts()
			began := time.Now()
			var open sync.WaitGroup
			for tab := range tabs {
				open.Go(func() {
					if _, err := rig.Get(fmt.Sprint(s.url, pageOfRun(tonight), "&customer_id=", tab)); err != nil {
						t.Error(err)
					}
				})
			}
			open.Wait()
			requests = s.proxy.Requests()
			if !began.Truncate(5 * time.Second).Equal(time.Now().Truncate(5 * time.Second)) {
				return fmt.Errorf("%d tabs did not open within one period", tabs)
			}
			return nil
		})
		return requests
	}
	if one, ten := cost(1), cost(10); one == 0 || ten > one {
		t.Errorf("one tab cost %d requests, and ten %d", one, ten)
	}
}

func TestAMistakenFlagIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{NoBroker: true})
	for flag, value := range map[string]string{"--addr": "8080", "--url": "ops.test/sink"} {
		console := r.Launch(testbed.Command{Args: []string{"ui", flag, value}})
		if err := console.Wait(rig.Context(t)); err == nil || !strings.Contains(console.Log(), flag+` is "`+value) {
			t.Errorf("%s %s: %v: %s", flag, value, err, console.Log())
		}
	}
}
