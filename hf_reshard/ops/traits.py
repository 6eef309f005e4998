"""What an operation says about itself. The planner, exports and reports go by these, and need not know a new one."""


class Traits:
    """An operation overrides those that it has, with a class attribute or a property."""

    @property
    def acts_on_single_rows(self) -> bool:
        """It changes or drops each row by itself, whatever the row's place and neighbours."""
        return False

    @property
    def drops_rows(self) -> bool:
        """It leaves rows out as it goes, so shares of equal length may no longer be equal."""
        return False

    @property
    def joins_rows(self) -> bool:
        """It takes neighbouring rows together, so what it gives depends on where shares are cut."""
        return False

    @property
    def depends_on_order(self) -> bool:
        """It selects or numbers rows by their place among all rows."""
        return False

    @property
    def only_reorders(self) -> bool:
        """It gives its parent's rows unchanged, each once."""
        return False

    @property
    def holds_its_rows(self) -> bool:
        """It finds all its rows before it gives one, and would do so again for every share."""
        return False

    @property
    def needs_an_end(self) -> bool:
        """It may take all its parent's rows together, so its parent must not repeat without end."""
        return False

    @property
    def deals_its_rows(self) -> bool:
        """Its own `open_rows` gives rows by number, so the planner need not number them for it."""
        return False

    @property
    def splits_by_node(self) -> bool:
        """It is where the ranks part. That belongs to a state's layout, not to its chain."""
        return False

    # The rest follow from those, for most operations.

    @property
    def shares_rows_out(self) -> bool:
        """It decides only which consumer gets each row, and in what turn."""
        return self.splits_by_node

    @property
    def maps_rows(self) -> bool:
        """It gives one row for each row, so it can be counted, and cut by row numbers, through its parent."""
        return self.acts_on_single_rows and not self.drops_rows

    @property
    def lets_shuffles_through(self) -> bool:
        """A shuffle above it may permute shards beneath it, where they are cheap to find."""
        return self.acts_on_single_rows

    @property
    def keeps_cursors(self) -> bool:
        """Its stream has its parent's cursors, so a state saved above it says where its parent is."""
        return self.acts_on_single_rows

    @property
    def runs_in_lanes(self) -> bool:
        """After `split_by_node(lanes=…)` it acts inside each lane, so that its result doesn't depend on the layout."""
        return not self.depends_on_order
