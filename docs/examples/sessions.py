"""Visits in a log of `seconds user page` lines, in any order: python sessions.py access.log"""

from mincepie import BadInput, launcher, mapreducer

SESSION_TIMEOUT = 30 * 60


@mapreducer.REGISTER_DEFAULT_MAPPER
class Hits(mapreducer.BasicMapper):
    reader = "FileReader"

    def map(self, key, line):
        match line.split():
            case [time, user, page] if time.isdecimal():
                yield user, (int(time), page)
            case [_, *_]:
                raise BadInput("expected seconds, user and page")


@mapreducer.REGISTER_DEFAULT_REDUCER
class Sessions(mapreducer.BasicReducer):
    def sort_key(self, hit):
        return hit[0]

    def reduce(self, user, hits):
        start = last = hits[0][0]
        pages = []
        for time, page in hits:
            if time - last > SESSION_TIMEOUT:
                yield (user, start), pages
                start, pages = time, []
            pages.append(page)
            last = time
        yield (user, start), pages


if __name__ == "__main__":
    launcher.launch()
