package sqlrun

import (
	"slices"
	"strings"
)

// A Use is one place where an argument stands, with what the text shows of its type.
// MySQL and SQL Server do not tell a parameter's type, so it is looked up from this.
// Names are in lower case, but for Arg.
type Use struct {
	Arg string
	// Type is named by a cast, or follows from an operator.
	Type string
	// Owner is the table or the procedure, if the text shows which.
	Owner string
	// Member is the column or the parameter that the argument is stored in, passed to or compared with.
	Member string
	// Near lists, between spaces, the tables in which a Member with no Owner is looked for first.
	Near string
	// Position stands in for Member. It counts from 1, in a list of Count values.
	Position, Count int
	// Procedure says that Owner is one.
	Procedure bool
	// Summand says that the argument is a term of a sum, and so shares only a numeric type.
	Summand bool
	// WholeList says that the argument is all of an IN (...).
	WholeList bool
}

// Uses lists the uses of arguments, in the order of [Text.Replace].
func (t Text) Uses() (uses []Use) {
	for i, k := range t.tokens {
		if k.kind == namedArg {
			u := t.use(t.widened(i))
			u.Arg, u.Owner, u.Member = k.text, strings.ToLower(u.Owner), strings.ToLower(u.Member)
			u.Near = " " + strings.ToLower(strings.Join(t.tablesBefore(i), " ")) + " "
			uses = append(uses, u)
		}
	}
	return uses
}

// tablesBefore returns the tables that the innermost query around token i has named by then.
func (t Text) tablesBefore(i int) (tables []string) {
	for ; i >= 0 && !t.at(i).is("select", ";"); i-- {
		switch k := t.at(i); {
		case k.is(")"):
			i = t.opening(i)
		case k.is("update") && t.at(i-1).is("key"):
			// ON DUPLICATE KEY UPDATE sets the columns of the INSERT's table.
			into := slices.IndexFunc(t.tokens, func(k token) bool { return k.is("into") })
			return []string{t.at(t.lastName(into + 1)).text}
		case k.is("from", "join"):
			tables = append(tables, t.at(t.lastName(i+1)).text)
		case k.is("delete"):
			return tables
		case k.is("update", "into", "merge"):
			return append(tables, t.at(t.lastName(i+1)).text)
		}
	}
	return tables
}

// Names lists every name in the text, in lower case. Any of them might be a table or a procedure.
func (t Text) Names() (names []string) {
	for _, k := range t.tokens {
		if k.isName() {
			names = append(names, strings.ToLower(k.text))
		}
	}
	return sortedSet(names)
}

// Written lists, in lower case, the names of the tables that the text may write to.
func (t Text) Written() (names []string) {
	for i, k := range t.tokens {
		if !k.is("insert", "replace", "update", "delete") || t.at(i-1).is("key", "for") || t.at(i+1).is("(") {
			continue
		}
		// UPDATE and DELETE can join the tables that they write.
		for j := i + 1; j < len(t.tokens) && !t.at(j).is("set", "where", "values", "select", "(", ";"); j++ {
			names = append(names, strings.ToLower(t.at(j).text))
		}
	}
	return names
}

// opening returns the place of the bracket that encloses token i, or that it closes. It is -1 for none.
func (t Text) opening(i int) int {
	for i--; i >= 0 && !t.at(i).is("("); i-- {
		if t.at(i).is(")") {
			i = t.opening(i)
		}
	}
	return max(i, -1)
}

// items returns where each item of the list after token start begins, and the place of the token that ends the list.
func (t Text) items(start int) (starts []int, end int) {
	starts = []int{start + 1}
	for end = start + 1; end < len(t.tokens) && !t.at(end).is(")", ";", "from", "where", "union"); end++ {
		switch {
		case t.at(end).is(","):
			starts = append(starts, end+1)
		case t.at(end).is("("):
			end = t.closing(end)
		}
	}
	return starts, end
}

func (t Text) closing(open int) int {
	i := open + 1
	for ; i < len(t.tokens) && !t.at(i).is(")"); i++ {
		if t.at(i).is("(") {
			i = t.closing(i)
		}
	}
	return i
}

// lastName returns the place of the last part of the dotted name that starts at token i.
func (t Text) lastName(i int) int {
	for t.at(i + 1).is(".") {
		i += 2
	}
	return i
}

// widened returns the first and the last token of the value that token i gives its type to.
func (t Text) widened(i int) (from, to int) {
	from, to = i, i
	for t.isItem(from, to) && t.at(t.opening(from)-1).is("coalesce", "ifnull", "isnull", "greatest", "least") {
		open := t.opening(from)
		from, to = open-1, t.closing(open)
	}
	return from, to
}

func (t Text) isItem(from, to int) bool { return t.at(from-1).is("(", ",") && t.at(to+1).is(")", ",") }

func (t Text) use(from, to int) Use {
	prev, next, open := t.at(from-1), t.at(to+1), t.opening(from)
	function := t.at(open - 1)
	switch {
	case prev.is("*", "/", "%"), next.is("*", "/", "%"):
		return Use{Type: "decimal"}
	case prev.is("like"):
		return Use{Type: "text"}
	case prev.is("limit", "offset"), function.is("top") && t.isItem(from, to):
		return Use{Type: "int"}
	case open == from-1 && (function.is("cast", "try_cast") && next.is("as") || t.dialect == MySQL && function.is("convert") && next.is(",")):
		return Use{Type: t.at(to + 2).text}
	case t.dialect == SQLServer && function.is("convert", "try_convert") && prev.is(",") && next.is(")"):
		if arguments, _ := t.items(open); len(arguments) == 2 {
			return Use{Type: t.at(open + 1).text}
		}
		return Use{}
	case t.dialect == SQLServer && open < 0 && t.statementOf(from).is("exec", "execute"):
		return t.execUse(from)
	case t.dialect == SQLServer && open < 0 && t.statementOf(from).is("declare") && prev.is("="):
		declared := from - 2
		if t.at(declared).is(")") {
			declared = t.opening(declared) - 1
		}
		return Use{Type: t.at(declared).text}
	case !t.isItem(from, to) || open < 0:
	case function.is("in"):
		column := open - 2
		if t.at(column).is("not") {
			column--
		}
		u := t.column(column)
		u.WholeList = prev.is("(") && next.is(")")
		return u
	case t.at(0).is("call") && t.lastName(1) == open-1:
		starts, _ := t.items(open)
		return Use{Owner: function.text, Procedure: true, Position: slices.Index(starts, from) + 1}
	default:
		return t.valuesUse(from, open)
	}
	if u, ok := t.selectUse(from, to); ok {
		return u
	}
	return t.operandUse(from, to)
}

func (t Text) execUse(from int) Use {
	procedure := t.statementStart(from) + 1
	if t.at(procedure + 1).is("=") {
		procedure += 2
	}
	procedure = t.lastName(procedure)
	u := Use{Owner: t.at(procedure).text, Procedure: true}
	if t.at(from - 1).is("=") {
		u.Member = t.at(from - 2).text
		return u
	}
	starts, _ := t.items(procedure)
	u.Position = slices.Index(starts, from) + 1
	return u
}

// valuesUse is for an item of the bracket at open, which may be a row of VALUES.
func (t Text) valuesUse(from, open int) Use {
	values := open - 1
	for t.at(values).is(",") && t.at(values-1).is(")") {
		values = t.opening(values-1) - 1
	}
	if !t.at(values).is("values", "value") {
		return Use{}
	}
	starts, _ := t.items(open)
	if !t.at(values - 1).is("(") {
		return t.insertUse(values, slices.Index(starts, from), len(starts))
	}
	// In (VALUES ...) AS s (a, b), the columns are mostly named after those that they fill.
	columns := t.closing(values-1) + 2
	if t.at(columns - 1).is("as") {
		columns++
	}
	return t.listed(columns, slices.Index(starts, from))
}

// listed is the use of column n of the list in the bracket at open.
func (t Text) listed(open, n int) Use {
	if starts, _ := t.items(open); t.at(open).is("(") && n >= 0 && n < len(starts) {
		return Use{Member: t.at(starts[n]).text}
	}
	return Use{}
}

// insertUse is for value n of count in the VALUES or SELECT at source.
func (t Text) insertUse(source, n, count int) Use {
	verb, columns := source-1, -1
	for ; verb >= 0 && !t.at(verb).is("insert", "replace", "select", "(", ";"); verb-- {
		if t.at(verb).is(")") {
			verb = t.opening(verb)
			if !t.at(verb - 1).is("with") {
				columns = verb
			}
		}
	}
	if !t.at(verb).is("insert", "replace") {
		return Use{}
	}
	u := t.listed(columns, n)
	if t.at(verb - 1).is("then") { // MERGE names its table elsewhere.
		return u
	}
	table := verb + 1
	for t.at(table).is("into", "ignore", "low_priority", "high_priority") {
		table++
	}
	u.Owner = t.at(t.lastName(table)).text
	if columns < 0 {
		u.Position, u.Count = n+1, count
	}
	return u
}

// selectUse is for an item of a SELECT's list.
func (t Text) selectUse(from, to int) (u Use, ok bool) {
	start := from - 1
	for ; start >= 0 && !t.at(start).is("select", "("); start-- {
		if t.at(start).is(")") {
			start = t.opening(start)
		}
	}
	starts, end := t.items(start)
	next, n := t.at(to+1), slices.Index(starts, from)
	if !t.at(start).is("select") || n < 0 || to+1 != end && !next.is(",", "as") {
		return Use{}, false
	}
	u = t.insertUse(start, n, len(starts))
	if u == (Use{}) && next.is("as") && t.at(start-1).is("(") {
		u.Member = t.at(to + 2).text
	}
	return u, true
}

// operandUse is for a value beside an operator.
func (t Text) operandUse(from, to int) Use {
	operators := []string{"=", "<", ">", "!", "+", "-"}
	left, right := from-1, to+1
	for t.at(left).is(operators...) {
		left--
	}
	for t.at(right).is(operators...) {
		right++
	}
	var u Use
	switch {
	case t.at(left).is("between"):
		u = t.column(left - 1)
	case t.at(left).is("and") && t.at(left-2).is("between"):
		u = t.column(left - 3)
	case left < from-1:
		u = t.column(left)
	case right > to+1 && !t.at(t.lastName(right)+1).is("("):
		u = t.column(t.lastName(right))
	}
	u.Summand = t.at(from-1).is("+", "-") || t.at(to+1).is("+", "-")
	// Only T-SQL joins text with +.
	if u.Summand && u.Member == "" && t.dialect == MySQL {
		u.Type = "decimal"
	}
	return u
}

// column is the use of the column whose name is token i.
func (t Text) column(i int) Use {
	if !t.at(i).isName() {
		return Use{}
	}
	u := Use{Member: t.at(i).text}
	if !t.at(i - 1).is(".") {
		return u
	}
	u.Owner = t.at(i - 2).text
	for j, k := range t.tokens {
		table := j - 1
		if t.at(table).is("as") {
			table--
		}
		aliased := t.at(table).isName() && t.at(table-1).is("from", "join", "update", "into", "merge", "using", ".", ",")
		if aliased && strings.EqualFold(k.text, t.at(i-2).text) && !t.at(j+1).is(".") {
			u.Owner = t.at(table).text
		}
	}
	return u
}
