//go:build external

package webui_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// This looks at every page of an empty console. When screenshots are wanted it goes on to
// every other condition, which takes a minute or two.
func TestInABrowserEveryPageFitsAPhone(t *testing.T) {
	t.Parallel()
	s, b := newSceneOnS3(t), openBrowser(t)
	sound := idIn(yesterday, "1234560000", "campaign_daily")
	lookAtAll := func(condition, text string, more map[string]string) {
		s.startConsole()
		s.await("", text)
		pages := map[string]string{
			"overview": "", "pipeline": "pipeline?name=nightly", "runs": "runs", "run": pageOfRun(tonight), "partitions": "partitions?customer_id=1234560000&query_name=campaign_daily",
			"partition": pageOf(sound), "loaders": "loaders", "letters": "letters",
		}
		maps.Copy(pages, more)
		for name, page := range pages {
			b.open(s.url+page, "Live")
			b.look(condition + "-" + name)
		}
	}
	lookAtAll("empty", "Nothing yet", map[string]string{"letter": "letter?sequence=1"})
	if screenshots == "" {
		return
	}

	// night plans the run that is so many days after yesterday's, sends all but some of it, and returns those.
	night := func(days int, opts client.PlanOptions, lacking ...int) (left []client.ID) {
		start := time.Date(2024, 6, 2+days, 4, 0, 0, 0, time.UTC)
		var ids []client.ID
		for n := range 8 * 4 {
			id := idIn(client.NewRunID(start), fmt.Sprint(1234560000+n/4*7919), []string{"ad_group_daily", "campaign_daily", "keyword_daily", "search_term_daily"}[n%4])
			ids = append(ids, on(start.AddDate(0, 0, -1).Format(time.DateOnly), id))
		}
		opts.Every = 24 * time.Hour
		s.plan(opts, ids...)
		for n, id := range ids {
			rows := 100 + n*37%90 + int(start.Weekday())*9
			if len(lacking) > 0 && n == 9 {
				rows /= 10
			}
			if slices.Contains(lacking, n) {
				left = append(left, id)
			} else {
				rig.Check(t, s.begin(id, rows, "Brand").End(rig.Context(t), metadata))
			}
		}
		s.AwaitTrimmed()
		return left
	}
	s.load("warehouse", func(client.Finalized) error { return nil })
	for days := -11; days < 0; days++ {
		if days != -4 {
			night(days, nightly)
			continue
		}
		const repair = "2024-05-29T09:00:00.000Z"
		left := night(days, nightly, 6, 7)
		s.plan(nightly, in(repair, left[0]), in(repair, left[1]))
		s.sendAll(in(repair, left[0]), in(repair, left[1]))
	}
	night(0, nightly)
	for hour := range 10 {
		id := in(client.NewRunID(time.Date(2024, 6, 2, 5+hour, 0, 0, 0, time.UTC)), idIn(tonight, "1234560000", "budget_hourly"))
		s.plan(client.PlanOptions{Pipeline: "hourly", Every: time.Hour}, id)
		s.sendAll(id)
	}
	lookAtAll("healthy", "Nothing is wrong", map[string]string{"run": pageOfRun(yesterday)})

	left := night(1, hurried, 2, 6, 14, 19, 23, 27, 30, 31)
	s.load("search-index", func(event client.Finalized) error {
		if event.CustomerID == sound.CustomerID && event.RunID == tonight {
			return client.Permanent(errors.New("the column campaign_name is not a number"))
		}
		return nil
	})
	s.sendRaw(left[0], "{\"id\":1,\"ctr\":0.04}\n{\"id\":2,\"ctr\":NaN}\n{\"id\":3,\"ctr\":0.11}")
	s.park(left[1])
	s.begin(left[2], 5, "Brand")
	rig.Check(t, s.begin(left[3], 5, "Brand").Abort(rig.Context(t)))
	s.send(left[4], 5)
	s.delete(left[4], "erasure request 81")
	s.sendAll(in("2024-06-03T09:00:00.000Z", left[5]))
	s.AwaitTrimmed()
	s.startConsole()
	letter := s.follow("letters", "See the message")
	lookAtAll("trouble", "parked", map[string]string{
		"partition": pageOf(left[0]), "letter": letter, "parked": pageOf(left[1]), "deleted": pageOf(left[4]), "missing": pageOf(left[6]),
		"customers": "pipeline?name=nightly&by=customer_id", "unplanned": pageOfRun("2024-06-03T09:00:00.000Z"),
		"mistake": pageOfRun(tonight) + "&state=missing&like=2024-01-01T00:00:00.000Z",
	})

	s.proxy.SetOutage(true)
	lookAtAll("nostore", "Could not check the store", nil)

	s.proxy.SetOutage(false)
	s.Broker.Nodes[0].Kill()
	lookAtAll("nobroker", "Could not check the broker", nil)
}
