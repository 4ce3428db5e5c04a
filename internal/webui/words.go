package webui

import (
	"fmt"
	"html/template"
	"math"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// functions are those of the templates. None returns trusted HTML, so all text is escaped.
var functions = template.FuncMap{
	"number":       humanize.Comma,
	"count":        func(n uint64) string { return humanize.Comma(int64(n)) },
	"place":        func(n int) string { return humanize.Comma(int64(n)) },
	"counted":      counted,
	"short":        short,
	"change":       change,
	"size":         func(n int64) string { return humanize.IBytes(uint64(n)) },
	"age":          func(s sched.Seconds) string { return sched.Roughly(s.Duration()) },
	"roughly":      sched.Roughly,
	"since":        func(now, then time.Time) string { return sched.Roughly(now.Sub(then)) },
	"clock":        func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"clip":         clip,
	"sentence":     sentence,
	"words":        func(command string) []string { return flagOrWord.FindAllString(command, -1) },
	"look":         func(name string) look { return look(name) },
	"runName":      runName,
	"runURL":       runURL,
	"pipelineURL":  pipelineURL,
	"partitionURL": partitionURL,
	"partitionOf":  deadletter.PartitionOf,
	"parsePath":    func(path string) partition.ID { id, _ := partition.ParsePath(path); return id },
	"value":        func(n *int) int { return *n },
	"takesAll":     func(filter string) bool { return filter == events.TypeFinalized.Filter(partition.Selector{}) },
}

// flagOrWord matches the parts of a command that should stay on one line.
var flagOrWord = regexp.MustCompile(`--\S+ [^-\s]\S*|\S+`)

// plainStart matches text that begins with a word, and not with a name such as record_count.
var plainStart = regexp.MustCompile(`^[a-z]+[ ,]`)

// sentence gives a detail or an error a full stop, and a capital unless it begins with a name.
func sentence(text string) string {
	if plainStart.MatchString(text) {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return text + "."
}

// clip shortens what may be of any length, between two characters.
func clip(text string) string {
	const longest = 200
	if characters := []rune(text); len(characters) > longest {
		return string(characters[:longest]) + "…"
	}
	return text
}

// change gives the difference from before in percent, or nothing if there was nothing before.
func change(now, before int64) string {
	if before == 0 {
		return ""
	}
	percent := int64(math.Round(100 * float64(now-before) / float64(before)))
	if now > 0 {
		percent = max(percent, -99) // Only nothing is all of it less.
	}
	if percent == 0 {
		return "±0%"
	}
	return strings.Replace(fmt.Sprintf("%+d%%", percent), "-", "−", 1)
}

// counted gives a number of things, as in "1 row" and "2,000 rows".
func counted(n int64, thing string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), thing, "")
}

// short gives a count in about five characters.
func short(n int64) string {
	if n < 10_000 {
		return humanize.Comma(n)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(float64(n), 1, ""), " ", "")
}

// runName is a run ID as a person reads it.
func runName(run partition.RunID) string {
	t, err := time.Parse(time.RFC3339, string(run))
	if err != nil || partition.Run.Validate(string(run)) != nil {
		return clip(string(run))
	}
	return t.Format("Mon 2 Jan 2006, 15:04:05")
}

func runURL(run partition.RunID) string { return "run?id=" + url.QueryEscape(string(run)) }

func pipelineURL(name string) string { return "pipeline?name=" + url.QueryEscape(name) }

// partitionURL names the parts one by one, because an invalid one may hold a slash. Each is
// cut well past its longest valid length.
func partitionURL(id partition.ID) string {
	if id.IsPlan() { // One can be parked.
		return runURL(id.RunID)
	}
	query := url.Values{}
	for d, value := range id.Parts() {
		query.Set(partition.Dimension(d).String(), value[:min(len(value), 300)])
	}
	return "partition?" + query.Encode()
}
