//go:build external

package webui_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// The clicks go through a proxy that strips a path prefix, of which the console knows nothing.
func TestInABrowserTheCauseOfALackingPartitionIsWithinThreeClicks(t *testing.T) {
	t.Parallel()
	s, b := newScene(t, rig.Options{}), openBrowser(t)
	s.troubledNight()
	console, err := url.Parse(s.url)
	rig.Check(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/tools/sink", httputil.NewSingleHostReverseProxy(console)))
	defer proxy.Close()

	b.open(proxy.URL+"/tools/sink/", "nightly is overdue", "Live")
	b.look("clicks-overview")
	b.click("#verdict a")
	b.await("3 of 6 planned")
	b.look("clicks-run")
	b.click("#grid a")
	b.await("333 · ads", "invalid_row", "bare NaN is not JSON", "What to do")
	b.look("clicks-partition")
	b.click("#events a")
	b.await(`{"ctr":NaN}`, "Subject")
	b.look("clicks-letter")

	b.open(proxy.URL+"/tools/sink/", "nightly is overdue")
	b.click("#verdict a")
	b.click("#grid a.missing")
	b.await("333 · keywords · 2024-06-02", "never acknowledged a message of it")
	b.look("clicks-missing")

	b.open(proxy.URL+"/tools/sink/run?id=latest&state=missing", "3 of 6 planned")
	if at := b.eval("location.href"); at != proxy.URL+"/tools/sink/run?id="+url.QueryEscape(string(tonight))+"&state=missing" {
		t.Errorf("the latest run is at %s", at)
	}
}

func TestInABrowserARunCompletesWithoutAReload(t *testing.T) {
	t.Parallel()
	s, b := newScene(t, rig.Options{}), openBrowser(t)
	s.plan(nightly, idIn(tonight, "111", "ads"), idIn(tonight, "222", "ads"))
	s.send(idIn(tonight, "111", "ads"), 30)
	last := s.begin(idIn(tonight, "222", "ads"), 12, "Brand")
	b.open(s.url+pageOfRun(tonight), "1 of 2 planned", "unfinished")

	b.eval(`window.untouched = true, document.querySelector("#filter button").focus()`)
	b.press("Tab", 9)
	s.finalize(last)
	b.await("2 of 2 planned")
	if b.eval("window.untouched") != "true" {
		t.Error("the page was loaded again")
	}
	b.look("live-run")
	// The keyboard's focus has outlasted the change.
	b.press("Enter", 13)
	b.await("222 · ads", "It has 12 rows")
	b.look("live-partition")
	b.open(s.url, "Nothing is wrong", "2 of 2")
	b.look("live-overview")
}

func TestInABrowserTypingOutlastsRefreshing(t *testing.T) {
	t.Parallel()
	s, b := newScene(t, rig.Options{}), openBrowser(t)
	ids := sixOf(tonight)
	s.plan(nightly, ids...)
	b.open(s.url+pageOfRun(tonight), "0 of 6 planned")

	b.click("#filter [name=customer_id]")
	b.typeText("2")
	s.sendAll(ids[:3]...)
	b.await("3 of 6 planned")
	b.typeText("22") // It lands only if the field still has the focus.
	if typed := b.eval("document.activeElement.value"); typed != "222" {
		t.Errorf("the field has %q", typed)
	}
	b.click("#filter button")
	rig.Eventually(t, func() error {
		if lines := b.eval(`[...document.querySelectorAll("#grid tbody th")].map((th) => th.innerText)`); lines != "222" {
			return fmt.Errorf("the grid has the customers %s", lines)
		}
		return nil
	})
}

func TestInABrowserSelectedTextStaysSelectedWhileItsSectionChanges(t *testing.T) {
	t.Parallel()
	s, b := newScene(t, rig.Options{}), openBrowser(t)
	s.sendRaw(idIn(tonight, "111", "ads"), `{"ctr":NaN}`)
	b.open(s.url+"letters", "111 · ads")
	b.eval(`getSelection().selectAllChildren(document.querySelector("#letters .partition a"))`)

	s.sendRaw(idIn(tonight, "222", "ads"), `{"ctr":NaN}`)
	b.await("222 · ads", "2 invalid_row", "Live")
	if selected := b.eval("getSelection()"); selected != "111 · ads · 2024-06-02" {
		t.Errorf("the selection is now %q", selected)
	}
	// The page that was changed in place is the one that would be loaded afresh.
	patched := b.eval(`document.querySelector("main").innerHTML`)
	b.open(s.url+"letters?fresh=", "222 · ads")
	if fresh := b.eval(`document.querySelector("main").innerHTML`); fresh != patched {
		t.Errorf("the page became\n%s\nand should be\n%s", patched, fresh)
	}
}

func TestInABrowserAConsoleThatHasGoneIsNotLive(t *testing.T) {
	t.Parallel()
	s, b := newScene(t, rig.Options{}), openBrowser(t)
	console := s.startConsole()
	b.open(s.url, "Nothing yet", "Live")
	console.Kill()
	b.await("No answer since")
}

func TestInABrowserAPageIsPinnedToTheFirstRunThatComesAndIsNotLiveWhileHidden(t *testing.T) {
	t.Parallel()
	s, b := newScene(t, rig.Options{}), openBrowser(t)
	b.open(s.url+"run?id=latest", "no run yet", "Live")
	s.send(idIn(tonight, "111", "ads"), 1)
	b.await("111")
	if at := b.eval("location.href"); at != s.url+"run?id="+url.QueryEscape(string(tonight)) {
		t.Fatalf("the run is at %s", at)
	}

	b.eval(`Object.defineProperty(document, "hidden", { value: true, configurable: true }), 0`)
	b.await("Paused")
	b.eval("delete document.hidden")
	b.await("Live")
}

func TestInABrowserMarkupIsShownAsText(t *testing.T) {
	t.Parallel()
	s, b := newScene(t, rig.Options{}), openBrowser(t)
	sound, invalid := idIn(tonight, "111", "ads"), idIn(tonight, "111", markup)
	s.refuseAll(markup, moreMarkup)
	s.finalize(s.begin(sound, 1, strings.ReplaceAll(moreMarkup, `"`, "'")))
	s.sendRaw(invalid, moreMarkup)
	s.AwaitTrimmed()

	inspect := func(name string) {
		t.Helper()
		if found := b.eval(`document.querySelectorAll("main img, main script, main [onerror]").length`); found != "0" {
			t.Errorf("%s has %s elements that a user wrote", name, found)
		}
		b.look("markup-" + name)
	}
	for _, c := range []struct{ name, page, text string }{
		{"row", pageOf(sound), strings.ReplaceAll(moreMarkup, `"`, "'")},
		{"loaders", "loaders", moreMarkup},
		{"overview", "", "The loader " + markup + " has set aside 1 partition"},
		{"run", pageOfRun(tonight), markup},
		{"search", "partitions?query_name=" + url.QueryEscape(moreMarkup), "is invalid"},
		{"letters", "letters", "111 · " + markup},
	} {
		b.open(s.url+c.page, c.text)
		inspect(c.name)
	}
	b.click("#letters a")
	b.await("111 · "+markup, "invalid_subject", "What to do")
	inspect("partition")
	b.click("#events a")
	b.await("Subject", moreMarkup)
	inspect("letter")
}
