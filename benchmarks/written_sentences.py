"""Sentences with one written form each, such as an amount or a date, as a voice is to say them.

Each kind has carrier sentences, of which dev takes the even ones and test the odd, and draws its values from a seed.
"""

import calendar
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from num2words import num2words

SENTENCES_OF_A_KIND = 26


class Form(NamedTuple):
    spoken: str
    written: list[str]  # each way that a careful typist might write it


class Sentence(NamedTuple):
    kind: str
    spoken: str
    form: Form


def in_words(number: int, kind: str = "cardinal") -> str:
    return num2words(number, to=kind).replace(",", "")


def digit_by_digit(digits: str) -> str:
    return " ".join(in_words(int(digit)) for digit in digits)


def count(random: Random) -> Form:
    number = random.choice([random.randint(101, 999), random.randint(2100, 9999), 100 * random.randint(110, 990)])
    return Form(in_words(number), [f"{number:,}", str(number)])


def measure(random: Random) -> Form:
    whole, tenths = random.randint(11, 48), random.randint(1, 9)
    decimal = f"{in_words(whole)} point {in_words(tenths)}"
    return random.choice(
        [
            Form(f"minus {in_words(whole)} degrees", [f"{sign}{whole} degrees" for sign in ("minus ", "-")]),
            Form(f"minus {decimal}", [f"{sign}{whole}.{tenths}" for sign in ("minus ", "-")]),
            Form(f"{decimal} percent", [f"{whole}.{tenths}{sign}" for sign in ("%", " percent")]),
            Form(f"{in_words(whole)} percent", [f"{whole}{sign}" for sign in ("%", " percent")]),
            Form(decimal, [f"{whole}.{tenths}"]),
        ]
    )


def amount(random: Random) -> Form:
    sign, unit = random.choice([("$", "dollars"), ("$", "dollars"), ("€", "euros"), ("£", "pounds")])
    number, cents = random.choice([random.randint(11, 99), random.randint(101, 9999)]), random.randint(10, 99)
    if sign == "$" and number < 100:
        return Form(f"{in_words(number)} dollars and {in_words(cents)} cents", [f"${number}.{cents}"])
    digits = [f"{number:,}", str(number)]
    return Form(f"{in_words(number)} {unit}", [text for one in digits for text in (f"{sign}{one}", f"{one} {unit}")])


def date(random: Random) -> Form:
    month, day, year = calendar.month_name[random.randint(1, 12)], random.randint(1, 28), random.randint(1950, 2030)
    days, spoken_day = [str(day), num2words(day, to="ordinal_num")], in_words(day, "ordinal")
    if random.random() < 0.7:
        written = [f"{month} {one}{comma} {year}" for one in days for comma in (",", "")]
        return Form(f"{month} {spoken_day}, {in_words(year, 'year')}", written)
    written = [f"{one}{of} {month}{comma} {year}" for one in days for of in (" of", "") for comma in (",", "")]
    return Form(f"the {spoken_day} of {month}, {in_words(year, 'year')}", written)


def time(random: Random) -> Form:
    hour, minute, half = random.randint(1, 12), random.choice(range(10, 60, 5)), random.choice("ap")
    halves = [f"{half}.m", f"{half}m", f"{half.upper()}M", f"{half.upper()}.M"]
    written = [f"{hour}{mark}{minute}{space}{one}" for mark in ":." for space in (" ", "") for one in halves]
    return Form(f"{in_words(hour)} {in_words(minute)} {half.upper()}.M.", written)


def phone_number(random: Random) -> Form:
    groups = [str(random.randint(201, 989)), "555", f"01{random.randint(10, 99)}"][random.random() < 0.3 :]
    return Form(", ".join(map(digit_by_digit, groups)), [mark.join(groups) for mark in ("-", " ", ".", "")])


def address(random: Random) -> Form:
    user = random.choice(["sales", "office", "orders", "support", "press", "contact"])
    site, domain = random.choice(["example", "garden", "library", "museum", "travel"]), random.choice(["com", "org"])
    street = f"{random.choice(['Maple', 'Oak', 'Church', 'Victoria'])} {random.choice(['Street', 'Road', 'Avenue'])}"
    number = random.randint(12, 98)
    return random.choice(
        [
            Form(f"{user} at {site} dot {domain}", [f"{user}{at}{site}.{domain}" for at in ("@", " at ")]),
            Form(f"{site} dot {domain}", [f"{site}.{domain}"]),
            Form(f"{in_words(number)} {street}", [f"{number} {street}"]),
        ]
    )


def name(random: Random) -> Form:
    surname = random.choice(["Baker", "Green", "Hill", "Miller", "Stone", "Turner", "Walker", "Wood", "Young"])
    spoken, short = random.choice([("mister", "Mr"), ("missus", "Mrs"), ("doctor", "Dr")])
    day, city = random.choice(calendar.day_name), random.choice(["Boston", "Dublin", "Madrid", "Toronto"])
    return random.choice(
        [
            Form(f"{spoken} {surname}", [f"{short}{stop} {surname}" for stop in (".", "")]),
            Form(f"{spoken} {surname} on {day}", [f"{short}{stop} {surname} on {day}" for stop in (".", "")]),
            Form(f"Professor {surname} in {city}", [f"Professor {surname} in {city}"]),
        ]
    )


CARRIERS = {
    count: [
        "The library lent {} books last year.",
        "We counted {} visitors at the gate.",
        "There are {} names on the list.",
        "The farm shipped {} boxes of apples.",
        "By the evening the total had reached {}.",
        "The last estimate that I saw was {}.",
    ],
    measure: [
        "The reading this morning was {}.",
        "By noon the gauge showed {}.",
        "It settled at {} after an hour.",
        "They recorded {} on the second day.",
        "We expected {}, and we were right.",
        "The chart gives {}, which seems low.",
    ],
    amount: [
        "The repair will cost {}.",
        "She still owes the shop {}.",
        "We paid {} for the tickets.",
        "They raised {} in a single week.",
        "A refund of {} is on its way.",
        "The invoice for {} arrived late.",
    ],
    date: [
        "The bridge was opened on {}.",
        "Her letter is dated {}.",
        "On {}, the school moved to a new site.",
        "The contract began on {}, and was never changed.",
        "He joined the firm on {}.",
        "The photograph was taken on {}.",
    ],
    time: [
        "The train leaves at {} from the north platform.",
        "Your appointment is at {} in the main building.",
        "Please be here by {} at the latest.",
        "The alarm went off at {} and woke us all.",
        "We open at {} on weekdays.",
        "The flight lands at {} local time.",
    ],
    phone_number: [
        "You can reach the desk on {}.",
        "For a booking, please call {}.",
        "Ring {} if the door is locked.",
        "Dial {} and ask for the manager.",
        "My new number is {}.",
        "The number on the card was {}.",
    ],
    address: [
        "Please send the form to {}.",
        "The new address is {}.",
        "Try {} if you get no answer.",
        "I wrote to {} twice last month.",
        "The label says {}.",
        "All complaints should go to {}.",
    ],
    name: [
        "I have a meeting with {}.",
        "We spoke to {} about the results.",
        "Please give this to {} before you leave.",
        "They are going to visit {}.",
        "She had lunch with {} and then went home.",
        "You should ask {} for a copy.",
    ],
}


def sentences(part: str) -> Iterator[Sentence]:
    """`part` is dev or test."""
    random = Random(part)
    for draw, carriers in CARRIERS.items():
        of_part = carriers[part == "test" :: 2]
        for index in range(SENTENCES_OF_A_KIND):
            form = draw(random)
            yield Sentence(draw.__name__, of_part[index % len(of_part)].format(form.spoken), form)
