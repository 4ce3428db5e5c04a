package webui

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
)

const setAsideOnAPage = 20

func (v *view) loaders() ([]loaders.Loader, error) {
	return askBroker(v, &v.loaderLists, struct{}{}, func(ctx context.Context) ([]loaders.Loader, error) {
		return loaders.List(ctx, v.system.Broker)
	})
}

type setAsideSearch struct {
	loader string
	search
	span span
}

func (v *view) findSetAside(wanted setAsideSearch) (paged[loaders.SetAside], error) {
	return askBroker(v, &v.setAsides, wanted, func(ctx context.Context) (paged[loaders.SetAside], error) {
		all := loaders.ListSetAside(ctx, v.system.Broker, wanted.loader, partition.Selection{})
		found := iterate.Only(all, func(entry loaders.SetAside) bool { return wanted.matches(entry.Key) })
		return sortAndCut(found, func(a, b loaders.SetAside) int { return b.Time.Compare(a.Time) }, wanted.span)
	})
}

type loadersPage struct {
	Search search
	// Only is the one loader that is shown, unless it is empty.
	Only        string
	AnySetAside bool
	Loaders     []loaderSection
}

type loaderSection struct {
	loaders.Loader
	// Look and Words sum up how it is doing.
	Look    look
	Words   string
	Entries paged[loaders.SetAside]
}

func showLoaders(r *request) (loadersPage, error) {
	r.Title = "Loaders"
	p := loadersPage{Search: r.search(), Only: r.params.Get("name")}
	span, err := r.span("page", setAsideOnAPage)
	if err != nil {
		return p, err
	}
	all, err := r.view.loaders()
	for _, l := range all {
		if p.Only != "" && p.Only != l.Name {
			continue
		}
		section := loaderSection{Loader: l}
		section.Look, section.Words = judgeLoader(l)
		if l.SetAside > 0 {
			entries, err := r.view.findSetAside(setAsideSearch{l.Name, p.Search, span})
			r.got("what "+l.Name+" has set aside", err)
			// Its further pages show it alone.
			own := request{frame: r.frame, params: maps.Clone(r.params)}
			own.params.Set("name", l.Name)
			section.Entries, p.AnySetAside = entries.linked(&own), true
		}
		p.Loaders = append(p.Loaders, section)
	}
	slices.SortStableFunc(p.Loaders, func(a, b loaderSection) int { return b.Look.urgency() - a.Look.urgency() })
	return p, err
}

// judgeLoader calls a loader sound only if it has everything, and is asking for more.
func judgeLoader(l loaders.Loader) (look, string) {
	known := l
	known.Unchecked = false
	switch {
	case known.Concern() != "":
		return rejected, known.Concern()
	case l.Unchecked:
		return untold, l.Concern()
	case l.Pending > 0:
		return unfinished, "has events pending"
	case !l.Asking:
		return deleted, "has nothing pending, and is not running"
	default:
		return finalized, "is up to date"
	}
}

// Retry returns the command that sends the loader what it has set aside.
func (l loaderSection) Retry() string {
	name := l.Name
	if partition.Source.Validate(name) != nil {
		name = "-- '" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	}
	return "sinkworker loaders retry " + name
}
