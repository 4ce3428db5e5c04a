package webui

import (
	"cmp"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is what every list has: a search, and pages.

// search is what a reader has typed into a list's form. Any of it may be empty.
type search struct{ Source, Customer, Query, Date string }

func (r *request) search() search {
	return search{r.param("source"), r.param("customer_id"), r.param("query_name"), r.param("logical_date")}
}

// URL returns that of a page with this search.
func (s search) URL(page string) string {
	return link(page, url.Values{"source": {s.Source}, "customer_id": {s.Customer}, "query_name": {s.Query}, "logical_date": {s.Date}})
}

// Given reports whether anything is searched for.
func (s search) Given() bool { return s != search{} }

// matches takes any part of a name, in either case. It is for a list that is read whole.
func (s search) matches(key partition.Key) bool {
	has := func(name, part string) bool {
		return part == "" || strings.Contains(strings.ToLower(name), strings.ToLower(part))
	}
	hasCustomer := has(key.CustomerID, partition.BareCustomerID(s.Customer)) || has(key.CustomerID, partition.UnderscoredCustomerID(s.Customer))
	return hasCustomer && has(key.Source, s.Source) && has(key.QueryName, s.Query) && has(key.LogicalDate, s.Date)
}

// selection takes whole names, and so spares the store the folders of all others.
func (s search) selection() (partition.Selection, error) {
	meant := partition.Parts{cmp.Or(s.Source, partition.GoogleAds), s.Customer}.ID().AsMeant()
	sel := partition.Selection{Selector: partition.Selector{s.Source, meant.CustomerID, s.Query, s.Date}}
	return sel, sel.Validate()
}

// span is one page of a list: its number, from 1, how many items a page has, and the parameter
// that has the number.
type span struct {
	number, size int
	param        string
}

func (r *request) span(param string, size int) (span, error) {
	text := cmp.Or(r.param(param), "1")
	number, err := strconv.ParseUint(text, 10, 24)
	if err != nil || number == 0 {
		return span{}, badRequestError{fmt.Errorf("the page %s is not a page's number, from 1 up", partition.Quote(text))}
	}
	return span{int(number), size, param}, nil
}

// end is how many items there are up to the end of the page.
func (s span) end() int { return s.number * s.size }

// paged is a page of a list. Items are the First to the Last of its Total, counting from 1.
type paged[Item any] struct {
	Items              []Item
	First, Last, Total int
	// Open means that the list may go on beyond its Total.
	Open bool
	// Previous and Next are the URLs of the neighboring pages, if there are any.
	Previous, Next string

	span span
}

// cut returns a page of a list that has total items and begins with head. For one past the end it
// returns the last, since a list may shrink while it is shown.
func cut[Item any](head []Item, total int, s span) paged[Item] {
	s.number = max(min(s.number, (total+s.size-1)/s.size), 1)
	from, to := s.end()-s.size, min(s.end(), total)
	return paged[Item]{Items: slices.Clone(head[from:to]), First: from + 1, Last: to, Total: total, span: s}
}

// sortAndCut is cut for a list in no order. It holds at most twice the items up to the page's end.
func sortAndCut[Item any](all iter.Seq2[Item, error], order func(a, b Item) int, s span) (paged[Item], error) {
	var head []Item
	total := 0
	for item, err := range all {
		if err != nil {
			return paged[Item]{}, err
		}
		if len(head) == 2*s.end() {
			slices.SortStableFunc(head, order)
			head = head[:s.end()]
		}
		head = append(head, item)
		total++
	}
	slices.SortStableFunc(head, order)
	return cut(head, total, s), nil
}

// linked returns the page with the URLs of its neighbors.
func (p paged[Item]) linked(r *request) paged[Item] {
	if p.span.number > 1 {
		p.Previous = r.with(p.span.param, strconv.Itoa(p.span.number-1))
	}
	if p.Last < p.Total {
		p.Next = r.with(p.span.param, strconv.Itoa(p.span.number+1))
	}
	return p
}
