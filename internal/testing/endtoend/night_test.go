package endtoend

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// nightly is a partition of a nightly run, which fetches the three days before it.
type nightly struct{ night, customer, query, daysBack int }

func runOf(night int) string { return fmt.Sprintf("2024-06-%02dT04:00:00.000Z", night) }

func (n nightly) path() string {
	return fmt.Sprintf("google_ads/customer_id=%d/query_name=q%d/logical_date=2024-06-%02d/run_id=%s", n.customer, n.query, n.night-n.daysBack, runOf(n.night))
}

func (n nightly) message(kind, body string, attempt int) *nats.Msg {
	msg := part("").message(kind, body, "Raw-Attempt", fmt.Sprint(attempt), "Raw-Offset", "0")
	msg.Subject = fmt.Sprintf("raw.google_ads.%d.q%d.2024-06-%02d.%s.%s", n.customer, n.query, n.night-n.daysBack, runOf(n.night), kind)
	return msg
}

func (n nightly) whole(attempt int) []*nats.Msg {
	return []*nats.Msg{n.message("rows", `{"clicks":1}`, attempt), n.message("end", metadata(1), attempt)}
}

func wholeNight(night int) (all []nightly) {
	for i := range 200 * 5 * 3 {
		all = append(all, nightly{night, i / 15, i / 3 % 5, 1 + i%3})
	}
	return all
}

// command runs sinkworker, and returns its exit status and all that it printed.
func (r *scene) command(args ...string) (int, string) {
	r.Helper()
	process := r.Launch(testbed.Command{Args: args})
	err := process.Wait(r.deadline())
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode(), process.Log()
	}
	r.must(err)
	return 0, process.Log()
}

// states returns, by path, the state and reason of each line of JSON in a command's output.
func (r *scene) states(output string) map[string]string {
	states := map[string]string{}
	for line := range strings.Lines(output) {
		var w struct{ Path, State, Reason string }
		if json.Unmarshal([]byte(line), &w) == nil {
			states[w.Path] = strings.TrimSpace(w.State + " " + w.Reason)
		}
	}
	return states
}

func (r *scene) awaitState(path, want string) {
	r.Helper()
	r.until(func() error {
		if got := r.states(r.Sinkworker("where", "--json", path))[path]; got != want {
			return fmt.Errorf("%s is %q, want %q", path, got, want)
		}
		return nil
	})
}

func (r *scene) awaitRecorded(entries int) {
	r.Helper()
	r.until(func() error {
		if got := strings.Count(r.Sinkworker("ledger", "ls"), "\n"); got != entries {
			return fmt.Errorf("the ledger has %d entries, want %d", got, entries)
		}
		return nil
	})
}

func TestANightThatLacksSeventeenPartitions(t *testing.T) {
	rig.OfSize(t)
	r := newScene(t, onDisk(t), "SINK_CHECKPOINT_INTERVAL=1s", "SINK_LEASE_TIMEOUT=20s", "SINK_GAP_TIMEOUT="+never, "LOG_LEVEL=info")
	for range 3 {
		r.StartWorker()
	}
	for _, p := range wholeNight(10) {
		r.send(p.whole(1)...)
	}
	r.Sinkworker("wait", "--run-id", runOf(10), "--count", "3000")

	died, retried, nan := nightly{11, 7, 0, 1}, nightly{11, 8, 1, 2}, nightly{11, 9, 2, 3}
	want := map[string]string{died.path(): "unfinished", nan.path(): "rejected invalid_row"}
	var expected strings.Builder
	var lacking []nightly
	for _, p := range wholeNight(11) {
		fmt.Fprintln(&expected, p.path())
		switch {
		case p == died:
			r.send(p.whole(1)[0])
		case p == nan:
			r.send(p.message("rows", `{"clicks":NaN}`, 1), p.whole(1)[1])
		case p.customer == 123: // Its extractor died before its first message.
			want[p.path()] = "missing"
		case p == retried:
			r.send(p.message("rows", "half a row", 1))
			fallthrough
		default:
			r.send(p.whole(2)...)
			continue
		}
		lacking = append(lacking, p)
	}
	file := filepath.Join(r.Dir, "expected.txt")
	r.must(os.WriteFile(file, []byte(expected.String()), 0o600))
	waits := [][]string{{"wait", "--json", "--expect", file}, {"wait", "--json", "--run-id", runOf(11), "--like", runOf(10)}}
	r.awaitRecorded(6000 - 17)
	r.until(func() error {
		if !strings.Contains(r.Sinkworker("ls", "--incomplete", died.path()), died.path()) {
			return errors.New("the dead extractor's rows are not staged")
		}
		return nil
	})

	for _, wait := range waits {
		status, output := r.command(append(wait, "--timeout", "1ms")...)
		if got := r.states(output); status != 1 || !maps.Equal(got, want) || !strings.Contains(output, "17 of 3,000") {
			t.Errorf("%s exited with %d and printed\n%s\nwant %v", wait, status, output, want)
		}
	}
	tally := map[string]int{}
	for _, state := range r.states(r.Sinkworker("where", "--run-id", "latest", "--json")) {
		tally[state]++
	}
	if want := map[string]int{"finalized": 2983, "unfinished": 1, "rejected invalid_row": 1}; !maps.Equal(tally, want) {
		t.Errorf("where counts %v, want %v", tally, want)
	}
	type run struct {
		ID                                           string `json:"run_id"`
		Finalized, Unfinished, Rejected, Rows, Bytes int
	}
	var runs []run
	for line := range strings.Lines(r.Sinkworker("runs", "--json")) {
		runs = append(runs, run{})
		r.must(json.Unmarshal([]byte(line), &runs[len(runs)-1]))
	}
	if want := []run{{runOf(11), 2983, 1, 1, 2983, 2983 * 13}, {runOf(10), 3000, 0, 0, 3000, 3000 * 13}}; !slices.Equal(runs, want) {
		t.Errorf("runs gives %+v, want %+v", runs, want)
	}

	var waiting []*rig.Worker
	for _, wait := range waits {
		waiting = append(waiting, r.Launch(testbed.Command{Args: wait}))
	}
	for _, p := range lacking {
		if slices.ContainsFunc(waiting, (*rig.Worker).Exited) {
			t.Fatal("a wait ended before all partitions were sent")
		}
		r.send(p.whole(2)...)
	}
	for i, wait := range waiting {
		wait.Output()
		r.Sinkworker(append(waits[i], "--timeout", time.Nanosecond.String())...)
	}
	r.awaitRecorded(6000)
}

func TestWhereFollowsAPartitionThroughItsStates(t *testing.T) {
	r := newScene(t, onDisk(t), "SINK_GAP_TIMEOUT="+never)
	r.Sinkworker("init")
	p := part("1")
	r.send(p.numbered(0, 1))
	w := r.StartWorker()
	for _, step := range []struct {
		send *nats.Msg
		want string
	}{
		{p.numbered(1, 2), "unfinished"},
		{p.message("abort", "", "Raw-Attempt", "1"), "aborted aborted"},
		{p.numbered(0, 2), "unfinished"},
		{p.at(2, `{"n":NaN}`), "rejected invalid_row"},
		{p.numbered(2, 3), "unfinished"},
		{p.numberedEnd(1), "rejected count_mismatch"},
		{p.message("abort", "", "Raw-Attempt", "1"), "rejected count_mismatch"},
		{p.numbered(0, 1), "unfinished"},
		{p.numberedEnd(1), "finalized"},
		{p.unnumbered(5, 6), "finalized"},
	} {
		r.send(step.send)
		r.AwaitTrimmed()
		r.awaitState(p.path(), step.want)
	}

	// Without their events, a rejection is known by its dead letter and an abort by its file.
	rejected, aborted, queued := part("2"), part("3"), part("4")
	r.send(rejected.end(1), aborted.unnumbered(0, 1), aborted.message("abort", ""))
	r.AwaitTrimmed()
	r.must(w.Stop(r.deadline()))
	r.must(r.Stream("RAW_EVENTS").Purge(r.deadline()))
	r.send(queued.unnumbered(0, 1))
	want := map[string]string{p.path(): "finalized", rejected.path(): "rejected count_mismatch", aborted.path(): "aborted aborted", queued.path(): "unfinished"}
	if got := r.states(r.Sinkworker("where", "--json")); !maps.Equal(got, want) {
		t.Errorf("where gives %v, want %v", got, want)
	}

	r.must(r.Store.SetOutage(true))
	status, output := r.command("where", "--json")
	if status != 1 || r.states(output)[queued.path()] != "unfinished" || !strings.Contains(output, "Could not check the store") {
		t.Errorf("without the store, where exits with %d and prints %s", status, output)
	}
	r.must(r.Store.SetOutage(false))
	r.Broker.Close()
	output = r.Sinkworker("where", "--json")
	if r.states(output)[p.path()] != "finalized" || !strings.Contains(output, "Could not check the broker") {
		t.Errorf("without the broker, where prints %s", output)
	}
	r.Sinkworker("wait", p.path())
}
