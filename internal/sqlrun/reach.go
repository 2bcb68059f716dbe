package sqlrun

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// firstUserOID is above every object that comes with Postgres.
const firstUserOID = 16384

const (
	escapeHarm = ", which can write outside the step's transaction, so that a retry would write twice"
	// EscapeCure is what to do about SQL that writes outside its transaction.
	EscapeCure = "make that write in an HTTP step or a Go Call; semel cannot use another database as a target"
)

var (
	// escapingByName are known from the text alone, and escaping once the catalog shows them to be compiled.
	escapingByName = strings.Fields("dblink dblink_exec dblink_open dblink_send_query pg_background_launch")
	escaping       = append(strings.Fields("dblink_record http http_request lo_export be_lo_export pg_file_write"), escapingByName...)
	// plainVolatile leave nothing behind that another intent could tell from a commit.
	plainVolatile = strings.Fields(`nextval random random_normal clock_timestamp timeofday pg_sleep gen_random_uuid gen_random_bytes gen_salt
		uuidv4 uuidv7 uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4`)
	// showsTransaction matches the stable functions that show the transaction, or run SQL of their own.
	showsTransaction = regexp.MustCompile(`^(txid_|pg_current_|pg_stat_|pg_cursor|pg_my_temp|pg_listening)|_to_xml`)
	// reference matches the objects in a stored expression. pg_depend would leave out the built-in ones.
	reference = regexp.MustCompile(`:(funcid|opfuncid|aggfnoid|winfnoid|relid|resulttype|consttype) (\d+)`)
	// storedClock matches now(), transaction_timestamp() and CURRENT_TIMESTAMP in one.
	storedClock = regexp.MustCompile(`:funcid (1299|2647) |SQLVALUEFUNCTION`)
)

// A reach is what the catalog shows that a statement can set off.
type reach struct {
	// alone says why it is not plain, and escape how it writes outside its transaction.
	alone, escape string
	// readsSequences says that it calls currval or lastval.
	readsSequences bool
	// indirect says that it may write tables that parsing it does not lock.
	indirect bool
	// names and objects are what the findings rest on.
	names   []string
	objects []uint32
}

// A visit is how an object was come upon.
type visit struct {
	events events
	via    string
}

// A walk follows a statement through the catalog, a level at a time.
type walk struct {
	reach
	conn *pgx.Conn
	text mentions
	// The maps hold all that was found, and next what is still to be followed.
	relations, types, functions map[uint32]visit
	next                        struct {
		relations, types, functions []uint32
		bodies                      []body
	}
}

type body struct {
	mentions
	via string
}

func follow(ctx context.Context, conn *pgx.Conn, m mentions) (reach, error) {
	w := &walk{conn: conn, text: m, relations: map[uint32]visit{}, types: map[uint32]visit{}, functions: map[uint32]visit{}}
	if m.command != "" {
		w.alone = "it runs " + m.command
	} else if m.hasAny("xmin", "cmin", "cmax") {
		w.alone = "it reads a system column that shows the transaction"
	}
	w.next.bodies = []body{{mentions: m}}
	for _, stage := range []func(context.Context) error{w.drain, w.readImplied, w.drain} {
		if err := stage(ctx); err != nil {
			return reach{}, err
		}
	}
	w.names = sortedSet(w.names)
	for _, found := range []map[uint32]visit{w.relations, w.types, w.functions} {
		w.objects = slices.AppendSeq(w.objects, maps.Keys(found))
	}
	w.objects = slices.DeleteFunc(sortedSet(w.objects), func(oid uint32) bool { return oid < firstUserOID })
	return w.reach, nil
}

func (w *walk) drain(ctx context.Context) (err error) {
	for err == nil {
		switch next := &w.next; {
		case len(next.bodies) > 0:
			b := next.bodies[0]
			next.bodies = next.bodies[1:]
			err = w.readNames(ctx, b)
		case len(next.functions) > 0:
			err = w.readFunctions(ctx)
		case len(next.relations)+len(next.types) > 0:
			err = w.readParts(ctx)
		default:
			return nil
		}
	}
	return err
}

// meet queues an object that is new, or is written in a new way.
func meet(found map[uint32]visit, next *[]uint32, oid uint32, v visit) {
	old, seen := found[oid]
	if !seen || v.events&^old.events != 0 {
		found[oid], *next = visit{old.events | v.events, v.via}, append(*next, oid)
	}
}

func (w *walk) relation(oid uint32, v visit) { meet(w.relations, &w.next.relations, oid, v) }

func (w *walk) function(oid uint32, via string) {
	meet(w.functions, &w.next.functions, oid, visit{via: via})
}

func (w *walk) dataType(oid uint32) {
	if oid >= firstUserOID {
		meet(w.types, &w.next.types, oid, visit{})
	}
}

// expression follows a stored expression. v.events is what it does to the tables in it.
func (w *walk) expression(tree string, v visit) {
	for _, m := range reference.FindAllStringSubmatch(tree, -1) {
		n, _ := strconv.ParseUint(m[2], 10, 32) // an OID always fits
		switch oid := uint32(n); m[1] {
		case "relid":
			w.relation(oid, v)
		case "resulttype", "consttype":
			w.dataType(oid)
		default:
			w.function(oid, v.via)
		}
	}
}

func (w *walk) readNames(ctx context.Context, b body) error {
	w.names = append(w.names, b.names...)
	var kind, name string
	var oid uint32
	rows, _ := w.conn.Query(ctx, namedSQL, b.names, b.calls, b.fields)
	_, err := pgx.ForEachRow(rows, []any{&kind, &oid, &name}, func() error {
		switch {
		case kind == "function":
			w.function(oid, b.via)
		case kind == "temporary":
			// It is not watched, since each connection has its own.
			w.alone = cmp.Or(w.alone, "it uses temporary table "+name)
		case kind == "type":
			w.dataType(oid)
		case slices.ContainsFunc(b.written, func(target string) bool { return sameName(target, name) }):
			w.relation(oid, visit{b.events, b.via})
		default:
			w.relation(oid, visit{via: b.via})
		}
		return nil
	})
	return err
}

// sameName allows for Postgres cutting a name at 63 bytes, on a character's edge.
func sameName(written, stored string) bool {
	return written == stored || len(stored) >= 60 && strings.HasPrefix(written, stored)
}

// A part is a row of partsSQL.
type part struct {
	Owner       uint32
	Kind, Label string
	Events      events
	Other       uint32
	Tree        string
}

func (w *walk) readParts(ctx context.Context) error {
	rows, _ := w.conn.Query(ctx, partsSQL, w.next.relations, w.next.types)
	parts, err := pgx.CollectRows(rows, pgx.RowToStructByPos[part])
	w.next.relations, w.next.types = nil, nil
	for _, p := range parts {
		if owner := w.relations[p.Owner]; p.Events == 0 || p.Events&owner.events != 0 {
			w.part(p, owner)
		}
	}
	return err
}

func (w *walk) part(p part, owner visit) {
	switch p.Kind {
	case "unusual":
		w.alone = cmp.Or(w.alone, "it uses "+p.Label)
	case "foreign":
		w.escape = cmp.Or(w.escape, cmp.Or(owner.via, "it")+" writes "+p.Label)
	case "function":
		w.alone = cmp.Or(w.alone, "it fires "+p.Label)
		w.function(p.Other, p.Label)
		w.expression(p.Tree, visit{via: p.Label})
	case "cascade":
		w.indirect = true
		w.relation(p.Other, visit{p.Events&owner.events | updates, owner.via})
	case "child":
		w.indirect = true
		if owner.events&updates != 0 { // A row may move to another partition.
			owner.events |= inserts | deletes
		}
		w.relation(p.Other, owner)
	case "view":
		w.expression(p.Tree, visit{owner.events, p.Label})
	case "rule":
		w.alone = cmp.Or(w.alone, "it fires "+p.Label)
		w.expression(p.Tree, visit{inserts | updates | deletes, p.Label})
	case "expression":
		w.expression(p.Tree, visit{via: p.Label})
	case "type":
		w.dataType(p.Other)
	case "time", "time key":
		// Intents in one transaction get one now(). That shows only where rows are told apart by it.
		m := &w.text
		stamped := storedClock.MatchString(p.Tree) || owner.events != 0 && m.hasAny("now", "current_timestamp", "localtimestamp", "transaction_timestamp")
		if stamped && (slices.Contains(m.tested, p.Label) || p.Kind == "time key" && m.hasAny("conflict")) {
			w.alone = cmp.Or(w.alone, "it compares column "+p.Label+", which may hold now()")
		}
	}
}

// A function is a row of functionsSQL.
type function struct {
	OID                                uint32
	Name                               string
	Compiled                           bool
	Volatility, Source, Settings, Tree string
	Parts                              []uint32
}

func (f function) plain() bool {
	switch {
	case f.OID < firstUserOID && f.Volatility != "v":
		return !showsTransaction.MatchString(f.Name)
	case f.OID >= firstUserOID && !f.Compiled:
		// Nothing holds a user's function to the volatility that it declares.
		return false
	}
	return f.Volatility == "i" || slices.Contains(plainVolatile, f.Name)
}

func (w *walk) readFunctions(ctx context.Context) error {
	rows, _ := w.conn.Query(ctx, functionsSQL, w.next.functions)
	functions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[function])
	w.next.functions = nil
	for _, f := range functions {
		via := w.functions[f.OID].via
		call := cmp.Or(via, "it") + " calls " + f.Name
		if !f.plain() {
			w.alone = cmp.Or(w.alone, call)
		}
		if f.Compiled && (slices.Contains(escaping, f.Name) || slices.Contains(escaping, f.Source)) {
			w.escape = cmp.Or(w.escape, call)
		}
		w.readsSequences = w.readsSequences || f.Name == "currval" || f.Name == "lastval"
		for _, oid := range f.Parts {
			w.function(oid, via)
		}
		if f.OID >= firstUserOID && !f.Compiled {
			w.expression(f.Tree, visit{storedEvents(f.Tree), "function " + f.Name})
			// Its settings may name the schemas of its search path.
			w.next.bodies = append(w.next.bodies, body{bodyMentions(f.Settings + "\n" + f.Source), "function " + f.Name})
		}
	}
	return err
}

// storedEvents returns the writes in a function body that is stored parsed.
func storedEvents(tree string) (all events) {
	for command, e := range map[string]events{"2": updates, "3": inserts | updates, "4": deletes, "5": inserts | updates | deletes} {
		if strings.Contains(tree, ":commandType "+command+" ") {
			all |= e
		}
	}
	return all
}

func (w *walk) readImplied(ctx context.Context) error {
	var label string
	var oid uint32
	// IN, BETWEEN, LIKE and their kin stand for these.
	symbols := w.text.symbols + " <= >= <> !~~*"
	rows, _ := w.conn.Query(ctx, impliedSQL, slices.Collect(maps.Keys(w.types)), symbols)
	_, err := pgx.ForEachRow(rows, []any{&label, &oid}, func() error {
		w.function(oid, label)
		return nil
	})
	return err
}
