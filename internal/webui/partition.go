package webui

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// This file has the page of one partition, and the search for others.

const partitionsOnAPage = 50

// contents is what a finalized partition's files hold.
type contents struct {
	Metadata    string
	RecordCount int64
	FirstRows   []string
	// Damage says how the files differ from what was finalized, if they do. Whole means that they
	// do not. With neither, they take too long to read.
	Damage string
	Whole  bool
}

// contents reads all of a partition, since only its end shows whether it is whole.
func (v *view) contents(id partition.ID) (contents, error) {
	return askStore(v, &v.allContents, id, func(ctx context.Context) (c contents, err error) {
		err = c.read(ctx, v.system.Sink, id)
		if errors.Is(err, sink.ErrDamaged) {
			c.Damage, err = err.Error(), nil
		}
		if c.Whole || c.Damage != "" || errors.Is(err, sink.ErrNotFound) {
			v.source.noteDamage(id, c.Damage != "")
		}
		return c, err
	})
}

func (c *contents) read(ctx context.Context, store *sink.Site, id partition.ID) error {
	// Rows are shown whole, so long ones are fewer.
	const enoughBytes = 256 << 10
	const longestCheck = 5 * time.Second
	reader, err := store.OpenPartition(ctx, id)
	if err != nil {
		return err
	}
	c.Metadata, c.RecordCount = string(reader.MetadataObject()), reader.Metadata().RecordCount
	shown, began := 0, time.Now()
	for row, err := range reader.Rows(ctx) {
		if err != nil {
			return err
		}
		if len(c.FirstRows) < rowsOnAPage && shown < enoughBytes {
			c.FirstRows = append(c.FirstRows, asText(row))
			shown += len(row)
		} else if time.Since(began) > longestCheck {
			return nil
		}
	}
	c.Whole = true
	return nil
}

// follows reports whether a run is later than another, and not by a mistyped year.
func follows(later, run partition.RunID) bool {
	return run < later && later <= partition.NewRunID(time.Now())
}

type partitionPage struct {
	query.Inspection
	Look look
	// Contents is nil unless the files have been read.
	Contents *contents
	// Later is the latest run that has finalized its key, if that is after its own.
	Later partition.ID
	// Remedy is empty if there is nothing to do, or if that cannot be told.
	Remedy      query.Remedy
	Runs, Dates related
}

// related is some partitions, and the search that finds them all.
type related struct {
	Lines []listed
	All   search
}

func showPartition(r *request) (p partitionPage, err error) {
	var parts partition.Parts
	for d := range parts {
		parts[d] = r.params.Get(partition.Dimension(d).String())
	}
	if parts == (partition.Parts{}) {
		return p, badRequestError{errors.New("name a partition by source, customer_id, query_name, logical_date and run_id")}
	}
	id := parts.ID().AsMeant()
	r.Title = id.CustomerID + " · " + id.QueryName + " · " + id.LogicalDate
	p.Inspection, err = ask(r.view, &r.view.inspections, id, func(ctx context.Context) (query.Inspection, error) { return r.view.system.Inspect(ctx, id) })
	if err != nil {
		return p, err
	}
	r.note(p.Unchecked...)
	p.Look = lookOf(p.Whereabouts).orUntold(r.halfBlind())
	p.Runs = related{r.list(p.OtherRuns), search{id.Source, id.CustomerID, id.QueryName, id.LogicalDate}}
	p.Dates = related{r.list(p.OtherDates), search{id.Source, id.CustomerID, id.QueryName, ""}}
	if i := slices.IndexFunc(p.OtherRuns, func(w query.Whereabouts) bool { return w.State == query.StateFinalized && follows(w.RunID, id.RunID) }); i >= 0 {
		p.Later = p.OtherRuns[i].ID
	}
	if p.Look != untold && (p.Later.RunID == "" || !p.Look.repairable()) {
		p.Remedy = p.Inspection.Remedy()
	}
	if p.Look == finalized {
		p.addContents(r)
	}
	return p, nil
}

func (p *partitionPage) addContents(r *request) {
	c, err := r.view.contents(p.ID)
	if !r.got("its files", err) {
		p.Look, p.Detail = untold, "it was finalized, and its files could not be read"
		return
	}
	switch p.Contents = &c; {
	case c.Damage != "":
		p.Look, p.Detail = damaged, c.Damage
		p.Remedy = query.Remedy{
			Advice:   "Restore its folder from a backup, or fetch its key again under a new run ID and delete this one. Others of its run may be damaged too:",
			Commands: []string{"sinkworker verify --run-id " + string(p.RunID)},
		}
	case !c.Whole:
		p.Remedy = query.Remedy{Advice: "It is too large to check here. This does:", Commands: []string{"sinkworker verify " + p.Path}}
	}
}

type partitionSearch struct {
	sel  partition.Selection
	span span
}

type partitionList struct {
	page      paged[query.Whereabouts]
	unchecked []query.Unchecked
}

func (v *view) findPartitions(wanted partitionSearch) (partitionList, error) {
	return ask(v, &v.partitionLists, wanted, func(ctx context.Context) (partitionList, error) {
		q, err := v.system.Open(ctx, wanted.sel)
		if err != nil {
			return partitionList{}, err
		}
		found := iterate.OneByOne(q.Partitions(ctx), func(row query.Row) (query.Whereabouts, error) { return row.Whereabouts, nil })
		page, err := sortAndCut(found, func(a, b query.Whereabouts) int {
			return cmp.Or(cmp.Compare(b.LogicalDate, a.LogicalDate), cmp.Compare(b.RunID, a.RunID), query.ByPath(a.ID, b.ID))
		}, wanted.span)
		return partitionList{page, q.Unchecked}, err
	})
}

type partitionsPage struct {
	Search search
	// Mistake is one in the search.
	Mistake    string
	Partitions paged[query.Whereabouts]
	Lines      []listed
}

func showPartitions(r *request) (partitionsPage, error) {
	r.Title = "Partitions"
	p := partitionsPage{Search: r.search()}
	span, err := r.span("page", partitionsOnAPage)
	if err != nil || !p.Search.Given() {
		return p, err
	}
	sel, mistake := p.Search.selection()
	if mistake != nil {
		p.Mistake = mistake.Error()
		return p, nil
	}
	list, err := r.view.findPartitions(partitionSearch{sel, span})
	r.note(list.unchecked...)
	p.Partitions, p.Lines = list.page.linked(r), r.list(list.page.Items)
	return p, err
}

// listed is a partition in a list.
type listed struct {
	partition.ID
	Look look
}

func (r *request) list(all []query.Whereabouts) (lines []listed) {
	damage := r.view.source.knownDamage()
	for _, w := range all {
		line := listed{w.ID, lookOf(w).orUntold(r.halfBlind())}
		if line.Look == finalized && damage[w.ID] {
			line.Look = damaged
		}
		lines = append(lines, line)
	}
	return lines
}
