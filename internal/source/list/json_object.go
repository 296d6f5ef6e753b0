package list

import (
	"errors"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/exitvane/exitvane/internal/exit"
)

var errGatewayLogin = errors.New("the entry has a login but its address is null or missing, as in Webshare's residential lists (proxy_address), " +
	"whose exits are reached through one host; in place of the list, write `gateway http://USER-{id}:PASSWORD@p.webshare.io:80`, or your provider's gateway")

// readObject reads an object as an exit, or failing that as a wrapper of exits.
func (j *jsonReader) readObject(object gjson.Result, line int, shared *record, depth int) {
	var r record
	j.collectFields(object, &r, 0)
	r.inheritFields(shared)
	problem := errNotAnExit
	if r[portField] != "" && r[userField] != "" && r[passwordField] != "" {
		problem = errGatewayLogin
	}
	if r.hasAddress() {
		e, err := r.toEntry()
		if err == nil {
			j.addEntry(line, e, nil)
			return
		}
		problem = err
	}
	entries, skipped := len(j.entries), j.list.Skipped
	isWrapper := j.readMembers(object, shared, depth)
	if len(j.entries) == entries && j.list.Skipped == skipped && (!isWrapper || r.hasAddress()) {
		j.skipLine(line, problem)
	}
}

// collectFields fills a record from an object's keys, and then from those of the
// objects inside it, such as "auth" or "geolocation".
func (j *jsonReader) collectFields(object gjson.Result, r *record, depth int) {
	var inner []gjson.Result
	user := r[userField]
	object.ForEach(func(key, value gjson.Result) bool {
		f := j.lookupFieldCached(key.Str)
		switch {
		case value.IsObject() && len(value.Raw) <= maxLineSize && depth < 3:
			inner = append(inner, value)
			j.collectNestedField(f, value, r)
		case value.IsArray() && (f == schemeField || f == kindField || f == portField || f == unknownField && value.Get("#").Int() == 1):
			r.setField(f, value.Get("0").String())
		case f.isAddress() && depth > 0:
		case value.Type == gjson.String:
			r.setField(f, value.Str)
		case value.Type == gjson.Number:
			r.setField(f, value.Raw)
		}
		return true
	})
	// Further in, a user with no password is somebody else, such as the owner.
	if depth > 0 && r[passwordField] == "" {
		r[userField] = user
	}
	for _, value := range inner {
		j.collectFields(value, r, depth+1)
	}
}

// collectNestedField reads an object whose keys mean something only under its own key.
func (j *jsonReader) collectNestedField(f field, object gjson.Result, r *record) {
	switch f {
	case countryField:
		r.setField(f, object.Get("name").Str)
	case asnField:
		r.setField(f, object.Get("number").String())
	case portField:
		r.setField(httpPortField, object.Get("http").String())
		r.setField(socksPortField, object.Get("socks5").String())
	}
}

// readMembers looks for exits inside an object that is none itself, and reports
// whether it holds a list at all. A member with no exit in it, such as a list
// of countries, counts as skipped only when no other has any.
func (j *jsonReader) readMembers(object gjson.Result, outer *record, depth int) (isWrapper bool) {
	shared := j.readSharedFields(object, outer)
	start := len(j.entries)
	var deferred []Problem
	object.ForEach(func(key, value gjson.Result) bool {
		name, inner := foldName(key.Str), shared
		if slices.Contains(messageKeys, name) || slices.Contains(metadataKeys, name) {
			return true
		}
		scheme := parseSchemeCell(name)
		// {"https": URL} names the traffic that an exit is for, not what the exit speaks.
		if scheme != "" && scheme != exit.HTTPS {
			inner[kindField] = string(scheme)
		}
		entries, skipped, problems := len(j.entries), j.list.Skipped, len(j.list.Problems)
		if e, err := readAddress(key.Str); err == nil && e.kind >= domainName {
			j.readKeyedExit(key, value, inner)
		} else if value.Type == gjson.JSON || scheme != "" && value.Type == gjson.String || slices.Contains(listKeys, name) {
			j.readValue(value, &inner, depth+1)
		}
		isWrapper = isWrapper || value.IsArray()
		if len(j.entries) == entries && (depth > 0 || !slices.Contains(listKeys, name)) {
			deferred = append(deferred, j.list.Problems[problems:]...)
			j.list.Skipped, j.list.Problems = skipped, j.list.Problems[:problems]
		}
		return !j.isPastLimit()
	})
	if len(j.entries) == start && depth == 0 {
		for _, p := range deferred {
			j.skipLine(p.Line, errors.New(p.Reason))
		}
	}
	return isWrapper
}

// readKeyedExit reads {"host:port": {…}}.
func (j *jsonReader) readKeyedExit(key, value gjson.Result, r record) {
	r[hostField] = key.Str
	if value.IsObject() {
		j.collectFields(value, &r, 0)
	}
	e, err := r.toEntry()
	j.addEntry(j.findLineNumber(key.Index), e, err)
}

// readSharedFields is what a wrapper says of all its exits. A user without a password
// is the account's name, not theirs.
func (j *jsonReader) readSharedFields(object gjson.Result, outer *record) record {
	var r record
	object.ForEach(func(key, value gjson.Result) bool {
		if f := j.lookupFieldCached(key.Str); value.Type == gjson.String && (f == userField || f == passwordField || f == countryField) {
			r.setField(f, value.Str)
		} else if value.Type == gjson.String && (f == schemeField || f == kindField) {
			r.setField(kindField, value.Str)
		}
		return true
	})
	if r[passwordField] == "" {
		r[userField] = ""
	}
	r.inheritFields(outer)
	return r
}
